"""How one group of runs differs from another."""

import random

import pytest

from backtrail.analysis.diff.groups import diff_groups
from backtrail.store.base import RunSummary
from tests.support.stories import Story


def group(dice, size, *, failing=0.3, time_ms=1000):
    return [
        RunSummary(
            id=dice.randbytes(8).hex(),
            name="agent",
            status="failed" if dice.random() < failing else "ok",
            started_at=None,
            duration_ms=time_ms * dice.lognormvariate(0, 0.4),
            llm_calls=dice.randint(2, 6),
            tool_calls=dice.randint(0, 9),
            input_tokens=dice.randint(500, 900),
            output_tokens=50,
            cost_usd=None,
        )
        for _ in range(size)
    ]


def verdicts(found):
    return {measure.name: measure.verdict for measure in found.measures}


def test_groups_that_differ_only_by_chance_seldom_get_a_verdict():
    dice = random.Random(1)
    alarms = sum(diff_groups(group(dice, 20), group(dice, 20)).verdict == "differ" for _ in range(300))
    assert alarms <= 15


def test_a_real_change_is_found_with_its_direction_and_unknown_figures_are_left_out():
    dice = random.Random(2)
    found = verdicts(diff_groups(group(dice, 80, failing=0.5), group(dice, 80, failing=0.05, time_ms=2000)))
    assert (found["failed"], found["time"], found["tokens"]) == ("lower", "higher", "no clear difference")
    assert "cost" not in found


def test_a_few_runs_prove_nothing():
    dice = random.Random(3)
    found = diff_groups(group(dice, 3), group(dice, 30, time_ms=99_000))
    assert (found.verdict, set(verdicts(found).values())) == ("no clear difference", {"too few runs"})


def test_a_run_in_both_groups_counts_in_neither():
    runs = group(random.Random(4), 20)
    found = diff_groups(runs[:12], runs[8:])
    assert (found.runs_a, found.runs_b, found.left_out) == (8, 8, 4)


@pytest.fixture
def stored(project):
    with project.workspace() as workspace:
        for index in range(18):
            tag, ms = (("old", 900), ("new", 300), ("twin", 900))[index % 3]
            story = Story(id=f"{index:02}" * 8, tags=[tag], metadata={"experiment": f"e-{tag}"})
            workspace.add(story.say("system", tag).model("ok", ms=ms + index * 5).end().events)
    return project


def test_groups_are_chosen_by_tag_experiment_or_prompt_hash(stored):
    assert "In B, time is lower." in stored.cli("diff", "tag:old", "tag:new").stdout
    assert "No clear difference." in stored.cli("diff", "tag:old,name:agent", "experiment:e-twin").stdout

    prompt_hash = stored.load("0101").steps[0].prompt.prompt_hash
    (found,) = stored.json("diff", "tag:old", f"prompt:{prompt_hash}")
    time = next(measure for measure in found["measures"] if measure["name"] == "time")
    assert (found["verdict"], found["runs_a"], found["runs_b"]) == ("differ", 6, 6)
    assert time["low"] < time["change"] == pytest.approx(-595, abs=0.1)
    assert time["change"] < time["high"] < 0


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("tag:none", "No run is in the group tag:none"),
        ("colour:red", "A group starts with one of tag:"),
        ("last", "last is one run and tag:old is a group"),
        ("name:agent", "Every finished run of tag:old is in name:agent too"),
    ],
)
def test_what_cannot_be_compared_is_refused(stored, other, message):
    assert message in stored.cli("diff", "tag:old", other, code=2).stderr

"""How one run differs from another."""

import random
import time
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.analysis.diff.runs import diff_runs
from backtrail.model.formatting import iso_time
from tests.support.stories import START, Story, marked_changes, trip


def tools(names, *, parallel=False):
    story = Story()
    for name in names:
        story.tool(name.lower(), {"key": name}, "done", ms=100).wait(-99 * parallel)
    return story


def diff(a, b):
    return diff_runs(a.end().run(), b.end().run())


def states(found):
    return [(step.a, step.b, step.state) for step in found.steps]


def changes(step):
    return {change.path: marked_changes(change.words) for change in step.changes}


def test_an_inserted_or_missing_step_leaves_the_rest_paired():
    found = diff(tools("abcd"), tools("axbD"))
    assert states(found) == [
        (1, 1, "same"),
        (None, 2, "added"),
        (2, 3, "same"),
        (3, None, "removed"),
        (4, 4, "changed"),
    ]
    assert found.first_difference.name == "x"
    assert changes(found.steps[-1]) == {"arguments.key": "[-d-]{+D+}"}


@given(st.text("abcAB", max_size=12), st.text("abcAB", max_size=12))
def test_every_step_appears_once_and_only_equal_runs_have_no_difference(left, right):
    found = diff(tools(left), tools(right))
    assert [step.a for step in found.steps if step.a] == list(range(1, len(left) + 1))
    assert sorted(step.b for step in found.steps if step.b) == list(range(1, len(right) + 1))
    assert (found.first_difference is None) == (left == right)


@given(st.permutations("abcdef"))
def test_the_order_of_parallel_steps_is_no_difference(order):
    assert diff(tools("abcdef", parallel=True), tools(order, parallel=True)).first_difference is None


def test_the_order_of_steps_that_ran_one_after_another_is_a_difference():
    first = diff(tools("abc"), tools("bca")).first_difference
    assert (first.state, first.a, first.b) == ("moved", 1, 3)


def test_parallel_model_calls_may_start_in_any_order():
    def ask(questions):
        story = Story()
        for question in questions:
            story.forget().say("system", "Be brief.").say("user", question).model(question.upper()).wait(-99)
        return story

    assert diff(ask("abc"), ask("cab")).first_difference is None


def chat(system="Be brief.", result="晴", reply="好天氣", model="gpt-4o", **labels):
    story = Story(**labels).say("system", system).say("user", "台北天氣？")
    story.model(calls=[("weather", {})], name=model).tool("weather", {}, result)
    return story.model(reply, name=model)


def test_a_changed_result_is_reported_at_its_tool_and_ids_of_calls_never_count():
    found = diff(chat(), chat(result="雨", reply="壞天氣", id="b" * 16))
    assert [changes(step) for step in found.steps] == [
        {},
        {"result": "[-晴-]{+雨+}"},
        {"reply": "[-好-]{+壞+}天氣"},
    ]
    assert found.first_difference.a == 2
    assert [(change.path, change.after) for change in found.outcome] == [("answer", "壞天氣")]


def test_what_every_request_repeats_is_reported_once():
    found = diff(chat(), chat(system="Be kind.", model="o3"))
    assert [changes(step) for step in found.steps] == [
        {"model": "[-gpt-4o-]{+o3+}", "system prompt": "Be [-brief-]{+kind+}."},
        {},
        {},
    ]


def test_history_that_one_run_left_out_is_a_difference():
    whole = Story().say("user", "I am Mei.").model("Hello.").say("user", "Who am I?").model("Mei.")
    trimmed = Story().say("user", "I am Mei.").model("Hello.").forget().say("user", "Who am I?").model("Mei.")
    first = diff(whole, trimmed).first_difference
    assert first.a == 2
    assert "I am Mei." in first.changes[0].before


def new_uuid(seed):
    return str(uuid.UUID(bytes=random.Random(seed).randbytes(16), version=4))


def test_a_run_s_own_time_and_new_uuids_are_incidental_but_another_date_is_real():
    def stamped(start, meeting="2027-05-01T09:00"):
        story = Story(start=start).tool("book", {"at": meeting}, f"{new_uuid(start)} made {iso_time(start)}")
        return story.tool("tell", {}, "sent")

    today, tomorrow = START, START + 86_400
    assert [step.state for step in diff(stamped(today), stamped(tomorrow)).steps] == ["incidental", "same"]
    assert diff(stamped(today), stamped(tomorrow, "2027-05-02T09:00")).first_difference.a == 1


@pytest.mark.parametrize("same_records", [True, False])
def test_choosing_another_record_by_its_uuid_is_real(same_records):
    def cancelling(orders, choice):
        return Story().tool("list", {}, orders).tool("cancel", {"id": orders[choice]}, "done")

    ours, theirs = ([new_uuid(f"{side}1"), new_uuid(f"{side}2")] for side in "ab")
    theirs = ours if same_records else theirs
    assert diff(cancelling(ours, 0), cancelling(theirs, 0)).first_difference is None
    assert diff(cancelling(ours, 0), cancelling(theirs, 1)).first_difference.a == 2


def test_today_s_date_is_incidental_and_tomorrow_s_is_real():
    def dated(start, days_ahead=0):
        today = time.strftime("Today is %A, %B %d, %Y", time.gmtime(start + 86_400 * days_ahead))
        return Story(start=start).tool("plan", {"note": today}, "done")

    assert diff(dated(START), dated(START + 86_400)).first_difference is None
    assert diff(dated(START), dated(START, days_ahead=2)).first_difference.a == 1


def test_a_file_that_was_changed_and_not_committed_is_named():
    a, b = (Story(git_commit="abc", sources={"agent.py": mark, "tools.py": "0a0a"}) for mark in ("11", "22"))
    assert [setting.name for setting in diff(a, b).setup] == ["code agent.py"]


def test_seed_temperature_code_and_packages_are_named_when_they_differ():
    a = Story(seed=1, git_commit="abc", python="3.12", packages={"openai": "3.1", "rich": "15"})
    b = Story(git_commit="def", packages={"openai": "3.2", "rich": "15"})
    a.params, b.params = {"temperature": 0}, {"temperature": 0.7}
    assert [(s.name, s.a, s.b) for s in diff(a.model(), b.model()).setup] == [
        ("seed", "1", None),
        ("temperature", "0", "0.7"),
        ("git commit", "abc", "def"),
        ("package openai", "3.1", "3.2"),
    ]


def test_a_cost_that_is_only_partly_known_is_not_compared():
    priced = {"metrics": {"cost_usd": 1.0}}
    cost = diff(Story().model(**priced).model(**priced), Story().model(**priced).model()).totals[-1]
    assert (cost.name, cost.a, cost.b, cost.change) == ("cost", 2.0, None, None)


def test_the_tuned_trip_planner_shows_less_retrying_and_less_time(project):
    trip().store(project)
    trip(attempts=1, timeout_ms=500, id="b" * 16).store(project)

    lines = [" ".join(line.split()) for line in project.cli("diff", "a1", "bb").stdout.splitlines()]
    assert "First difference: step 3 map.route changed" in lines
    assert "time 7.75s 1.85s -5.90s -76%" in lines
    assert "map.route 1 2 → 0 3 → 1 6.40s → 500ms -5.90s" in lines
    (found,) = project.json("diff", "a1", "bb")
    totals = {figure["name"]: figure["change"] for figure in found["totals"]}
    assert (totals["retries"], totals["tool time"], totals["time"]) == pytest.approx(
        (-2, -5900, -5900), abs=1
    )
    assert found["first_difference"]["a"] == 3


def test_many_differences_are_cut_short_unless_all_are_asked_for(project):
    tools("a" * 15).end().save(project.path / "a.jsonl")
    failing = tools("A" * 15).tool("pay", {}, failures=[{"status": "error", "error_type": "KeyError"}])
    failing.end().save(project.path / "b.jsonl")

    short = project.cli("diff", "a.jsonl", "b.jsonl").stdout
    assert (short.count("{+A+}"), "and 6 more steps" in short) == (10, True)
    assert "tool_error 0 1 new" in " ".join(short.split())
    assert project.cli("diff", "a.jsonl", "b.jsonl", "--all").stdout.count("{+A+}") == 15


def test_runs_without_their_content_are_not_claimed_to_be_wholly_compared():
    assert diff(chat(), chat()).whole_content
    assert not diff(chat(), chat(content="preview")).whole_content

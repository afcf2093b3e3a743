import sys

import pytest

from tests.support.model_server import Say


def example(name, *arguments):
    return ["--", sys.executable, "-m", f"backtrail.examples.{name}", *arguments]


def test_the_demo_goes_round_the_whole_loop_and_leaves_its_runs(project):
    shown = project.cli("demo").stdout
    typed = [line.split()[2] for line in shown.splitlines() if line.startswith("$ backtrail")]
    assert typed == ["run", "why", "replay", "fork", "diff", "run", "run", "run"]
    assert shown.index("= 13528") < shown.index("faithful") < shown.index("= 3780")
    assert "scripted" in shown
    assert project.json("show", "last")[0]["status"] == "degraded"


@pytest.mark.parametrize(
    ("name", "fixed"), [("data_analyst", "North 80150"), ("coding_agent", "The tests pass.")]
)
def test_each_tours_fork_reaches_the_right_answer(project, name, fixed):
    project.cli("demo", name)
    assert fixed in project.load().answer


def test_the_trip_planner_meets_the_same_faults_with_either_settings(project):
    project.cli("demo", "trip_planner")

    def story(run):
        routes = [step for step in run.steps if step.name == "map.route"]
        return [([attempt.injected for attempt in step.attempts], step.estimated) for step in routes]

    baseline, tuned = project.load("last~1"), project.load("last")
    assert story(baseline) == [(["timeout", None], False), (["timeout"] * 3, True), ([None], True)]
    assert story(tuned) == [(["timeout", None], False), (["timeout"] * 2, True), ([None], True)]
    assert "map.route" in project.cli("why", baseline.id).stdout
    assert "By train" in project.cli("replay", baseline.id).stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (example("calculator"), "garbled_value"),
        (example("calculator", "請計算 135 乘以 28"), "bad_arguments"),
        (example("data_analyst"), "invented_value"),
        (example("coding_agent"), "turn_limit"),
    ],
)
def test_why_names_each_cause_and_the_run_replays(project, command, cause):
    said = project.cli("run", *command).stdout
    assert cause in [finding["kind"] for finding in project.json("why", "last")[0]["findings"]]
    assert project.cli("replay", "last").stdout == said


def test_a_real_model_is_used_when_asked_for_and_strict_mode_needs_its_key(project, server):
    server.script(Say(calls=[("calculate", {"expression": "135 * 28"})]), Say("3780"))
    command = example("calculator", "--model", "deepseek-chat")[2:]

    real = project.python(*command)
    assert (real.stdout, server.requests[0].headers["authorization"]) == ("3780\n", "Bearer test-key")
    assert "model: deepseek-chat" in real.stderr

    assert "model: scripted" in project.python(*command, env={"OPENAI_API_KEY": None}).stderr
    strict = {"OPENAI_API_KEY": None, "BACKTRAIL_STRICT": "1"}
    assert "needs OPENAI_API_KEY" in project.python(*command, env=strict, code=2).stderr
    assert (
        "needs OPENAI_API_KEY" in project.cli("demo", "--model", "deepseek-chat", env=strict, code=2).stderr
    )

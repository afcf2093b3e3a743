"""What holds for every command: help, completion, errors and exit codes."""

import pkgutil
import re
import shlex

import click
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

from backtrail.cli import commands, main
from backtrail.workspace import Workspace
from tests.support.model_server import Say

ROOT = click.Context(main, info_name="backtrail")
TAKE_A_RUN = ["show", "why", "context", "replay", "fork", "bisect", "chaos", "pin", "export"]
AGENT = """
    import json, os, backtrail, httpx2

    @backtrail.tool
    def stock(item):
        return {"apple": 42}[item]

    request = {"model": "m", "messages": [{"role": "user", "content": "How many apples?"}]}
    reply = httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=request).json()
    print(stock(**json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])))
"""


@pytest.fixture
def invoke(project, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_HOME", str(project.home))
    monkeypatch.chdir(project.path)
    return lambda *args: CliRunner().invoke(main, args)


@pytest.fixture
def failed(project, server):
    """The short id of a run whose tool raised. From now on, the model gets it right."""
    server.script(Say(calls=[("stock", {"item": "apples"})]))
    project.record(AGENT, code=1)
    server.answer = lambda request: Say(calls=[("stock", {"item": "apple"})])
    return project.load().id[:8]


def test_help_lists_every_command_whole_in_the_order_of_the_loop(invoke):
    page = invoke("--help").output
    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", page, re.M)

    assert sorted(listed) == sorted(
        module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__)
    )
    loop = ["demo", "run", "show", "why", "replay", "fork", "pin", "eval"]
    assert [name for name in listed if name in loop] == loop
    assert "...\n" not in page.partition("Options:")[2]


@pytest.mark.parametrize("name", TAKE_A_RUN)
def test_help_says_what_a_run_is(invoke, name):
    assert "RUN is an id prefix, last (the default)" in invoke(name, "--help").output


def test_a_misspelt_command_names_the_nearest(invoke):
    result = invoke("shwo")
    assert (result.exit_code, "Did you mean 'show'?" in result.output) == (2, True)


def test_every_stored_run_argument_completes(invoke, failed):
    completion = ShellComplete(main, {}, "backtrail", "_BACKTRAIL_COMPLETE")
    for typed in [*TAKE_A_RUN, "rm", "diff", "diff last"]:
        assert [item.value for item in completion.get_completions(typed.split(), "")] == ["last", failed], (
            typed
        )


def test_an_empty_folder_says_how_to_start(invoke):
    result = invoke("why")
    assert (result.exit_code, "backtrail run -- python agent.py" in result.stderr) == (2, True)


def test_a_folder_is_no_run(invoke, project):
    (project.path / "traces").mkdir()
    assert "traces is a folder" in invoke("show", "traces").stderr


def test_a_missing_step_is_the_same_error_everywhere(invoke, failed):
    results = [
        invoke(*typed.split(), "9") for typed in ("show --step", "replay --to", "fork --at", "chaos --step")
    ]
    assert {(result.exit_code, result.stderr) for result in results} == {
        (2, f"backtrail: There is no step 9: run {failed} has steps 1 to 2.\n")
    }


def test_an_interruption_is_no_failed_check(invoke, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Workspace, "load_all", interrupt)
    assert invoke("replay").exit_code == 130


def test_a_run_with_no_calls_points_to_the_doctor(project):
    assert "backtrail doctor" in project.record("print(1)").stderr


def test_each_command_of_the_loop_prints_the_next(project, failed):
    assert f"backtrail fork {failed} --at 2 --result JSON" in project.cli("why").stdout

    stopped = project.cli("fork", "last", "--at", 1, "--expect", 42, "--min-pass-rate", "90%", code=3)
    retry = shlex.split(stopped.stderr.rpartition("Next: backtrail ")[2])
    assert (retry[1], retry[-1]) == (failed, "--live-tools=stock")

    passed = project.cli(*retry)
    assert passed.stderr.endswith(f"backtrail pin {project.load().id[:8]}\n")
    assert [note.attrs["grade"] for note in project.load().notes if note.type == "fork.result"] == ["passed"]


def test_a_pinned_fix_passes_with_the_fix_and_fails_without(project, failed):
    project.cli("fork", "--at", 1, "--system", "Be singular.", "--live-tools", "--expect", 42)
    refusal = project.cli("pin", code=2).stderr
    assert "--live-tools=stock --expect=42 &&" in refusal
    assert not (project.path / "tests").exists()

    project.write("agent.py", AGENT.replace("[{", '[{"role": "system", "content": "Be singular."}, {'))
    for typed in refusal.splitlines()[-1].split("&&"):
        project.cli(*shlex.split(typed)[1:])

    project.write("agent.py", AGENT)
    assert "The replay diverged" in project.python("-m", "pytest", "-q", "tests", code=1).stdout


def test_a_pinned_edit_does_not_claim_a_fix(project, failed):
    assert "backtrail pin" not in project.cli("fork", "--at", 2, "--result", 42, "--expect", 42).stderr
    assert "does not prove a fix" in " ".join(project.cli("pin").stdout.split())


def test_an_error_keeps_control_characters_from_the_terminal(invoke):
    assert "\x07" not in invoke("show", "a\x07b").stderr

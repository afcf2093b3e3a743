"""`backtrail run` stays out of the program's way, and says what it recorded."""

import re
import subprocess
import sys

import pytest

from tests.support.model_server import Say

TWO_AGENTS = """
    import backtrail
    greet = backtrail.agent(name="greet")(lambda who: f"hi {who}")
    greet("a"), greet("b")
"""


def test_it_ends_with_one_line_of_totals(project, server):
    server.script(Say("hi", usage=(1000, 100)))
    source = """
        import os, httpx2
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
        httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=request)
        print("mine")
    """
    result = project.record(source, "--tag", "a", "--session", "s")

    run = project.load()
    assert result.stdout == "mine\n"
    expected = (
        rf"backtrail: recorded {run.id[:8]}: 1 step, 1\S+ tokens, \$0.0035\d*. Next: backtrail show last\n"
    )
    assert re.fullmatch(expected, result.stderr)
    assert (run.name, run.tags, run.session_id) == ("agent.py", ["a"], "s")
    assert next(event for event in run.events if event.type == "run.end").metrics["input_tokens"] == 1000


def test_the_exit_code_is_the_programs(project):
    assert "(failed)" in project.record("raise SystemExit(7)", code=7).stderr
    assert project.load().reason == "exit code 7"


def test_per_agent_makes_a_run_of_each_call(project):
    assert "recorded 2 runs" in project.record(TWO_AGENTS, "--per-agent", "--tag", "t").stderr
    assert [(project.load(ref).answer, project.load(ref).tags) for ref in ("last", "last~1")] == [
        ("hi b", ["t"]),
        ("hi a", ["t"]),
    ]


def test_a_missing_command_is_a_clear_error(project):
    assert project.cli("run", "--", "no-such-program", code=2).stderr.startswith(
        "backtrail: Cannot run no-such"
    )


def test_a_command_that_could_not_be_hooked_is_reported(project):
    assert (
        "no Python process was recorded" in project.cli("run", "--", sys.executable, "-I", "-c", "1").stderr
    )


def test_the_users_own_sitecustomize_still_runs(project):
    project.write("sitecustomize.py", "print('customized')")
    source = "import sys; print([entry for entry in sys.path if entry.endswith('boot')])"
    assert project.record(source, env={"PYTHONPATH": str(project.path)}).stdout.endswith(
        "customized\ncustomized\n[]\n"
    )


def test_only_the_input_that_the_program_read_is_kept_and_never_a_password(project):
    source = """
        import getpass, sys, warnings
        warnings.simplefilter("ignore")
        print(input(), next(sys.stdin), len(getpass.fallback_getpass()), sys.stdin.readline())
    """
    result = project.record(source, stdin="一\ntwo\nhunter2\nthree\nunread\n")

    assert result.stdout == "一 two\n 7 three\n\n"
    assert [event.read_body() for event in project.load().events if event.type == "stdin"] == [
        "一\n",
        "two\n",
        "three\n",
    ]


def test_input_in_the_systems_own_encoding_replays(project):
    project.write("agent.py", "import backtrail\nbacktrail.tool(lambda city: city)(input())")
    gbk = {"PYTHONIOENCODING": "gbk"}
    command = [sys.executable, "-m", "backtrail", "run", "--", sys.executable, "agent.py"]
    subprocess.run(command, cwd=project.path, env=project.env | gbk, input="台北\n".encode("gbk"), check=True)

    assert project.load().steps[0].output == "台北"
    assert "faithful" in project.cli("replay", "last", env=gbk).stderr


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has such codes")
def test_a_windows_fault_is_a_crash_and_its_code_is_passed_on(project):
    project.record("import os; os._exit(0xC0000005 - 2**32)", code=0xC0000005)
    assert (project.load().status, project.load().reason) == ("crashed", "status 0xC0000005")


def test_settings_come_from_pyproject_then_the_environment(project):
    project.write("pyproject.toml", '[tool.backtrail]\ncontent = "none"')
    project.record(TWO_AGENTS)
    project.record(TWO_AGENTS, env={"BACKTRAIL_CONTENT": "preview"})
    assert [project.load(ref).attrs["content"] for ref in ("last~1", "last")] == ["none", "preview"]

    project.write("pyproject.toml", '[tool.backtrail]\ncontents = "none"')
    assert "contents" in project.record(TWO_AGENTS, code=2).stderr


def test_what_a_child_is_fed_is_not_the_runs_input(project):
    source = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "input()"], input=b"for the child\\n")
        input()
    """
    project.record(source, stdin="for the parent\n")
    run = project.load()
    assert [event.read_body() for event in run.events if event.type == "stdin"] == ["for the parent\n"]
    assert list(run.attrs["sources"]) == ["agent.py"]

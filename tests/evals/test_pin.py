import shlex
import shutil
import sys

import pytest

from tests.support.model_server import Say
from tests.support.project import Project

AGENT = """
import dataclasses, datetime, os, pathlib
import backtrail

KEY = os.environ["WEATHER_API_KEY"]

@dataclasses.dataclass
class Forecast:
    degrees: int

@backtrail.llm
def model(prompt):
    pathlib.Path("performed").touch()
    return "Oslo"

@backtrail.tool
def weather(city):
    pathlib.Path("performed").touch()
    if os.environ.get("DOWN"):
        raise ConnectionError("down")
    return Forecast(4)

@backtrail.agent
def plan(goal):
    city = model(f"Today is {datetime.date.today()}. Choose a city for {goal}")
    return f"{city}: {weather(city).degrees}"

def main():
    backtrail.init()
    print(plan('mei.lin@corp-mail.cn \\\\ \"""'))
"""
GUARDED = AGENT + "\nif __name__ == '__main__':\n    main()\n"
KEY = "wk-9fA2kLm7Qx41ZtB8cV0d"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "here").mkdir()
    project = Project(tmp_path / "here")
    project.env["WEATHER_API_KEY"] = KEY
    return project


def moved(project):
    """The project on another machine."""
    path = project.path.with_name("there")
    left_behind = shutil.ignore_patterns(".backtrail", "performed")
    shutil.copytree(project.path, path, ignore=left_behind, copy_function=shutil.copyfile)
    shutil.rmtree(project.path)
    return Project(path)


def run_tests(project, code=0):
    return project.python(
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-p",
        "backtrail.pytest_plugin",
        code=code,
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    ).stdout


@pytest.mark.parametrize(
    ("source", "launcher", "call"),
    [
        (GUARDED, (), 'replay_agent(RECORDING, "agent:plan", cwd=PROJECT)'),
        (AGENT + "\nmain()\nmain()\n", (), "own_process=True"),
        (GUARDED, ("-m", "backtrail", "run", "--", sys.executable), '[sys.executable, "agent.py"]'),
    ],
    ids=["agent", "unguarded script", "command"],
)
def test_a_pinned_run_passes_elsewhere_until_the_prompt_changes(project, source, launcher, call):
    project.python(*launcher, project.write("agent.py", source))
    project.cli("pin", "last", "--name", "Trip to Oslo")
    assert "pin" in [note.type for note in project.load().notes]
    test, recording = (
        (project.path / f"tests/test_trip_to_oslo.{end}").read_text("utf-8") for end in ("py", "jsonl")
    )
    assert call in test
    assert 'assert replay.answer == "Oslo: 4"' in test
    assert recording.startswith('{"format":"backtrail","version":1}')
    assert [
        text for text in (KEY, "mei.lin", str(project.path), sys.executable) if text in test + recording
    ] == []

    other = moved(project)
    assert "1 passed" in run_tests(other)
    assert not other.home.exists()
    other.write("agent.py", source.replace("Choose a city", "Choose a town"))
    failure = run_tests(other, code=1)
    assert "step 1" in failure.lower()
    assert "a town" in failure
    assert "Steps: 1 " in failure.partition("backtrail why")[2]
    assert not (other.path / "performed").exists()


def test_a_client_made_at_import_needs_no_key_and_no_address(project, server):
    project.write(
        "agent.py",
        """
        import backtrail, openai
        backtrail.init()
        client = openai.OpenAI()

        @backtrail.agent
        async def ask(question):
            messages = [{"role": "user", "content": question}]
            reply = client.chat.completions.create(model="m", messages=messages)
            return reply.choices[0].message.content
        """,
    )
    project.env["OPENAI_BASE_URL"] = f"{server.url}/compatible-mode/v1"
    server.script(Say("hello"))
    project.python("-c", "import agent, asyncio; asyncio.run(agent.ask('hi'))")
    project.cli("pin")
    assert "1 passed" in run_tests(moved(project))
    assert len(server.requests) == 1


def test_no_file_is_replaced_unasked_or_by_a_test_that_fails(project):
    project.python(project.write("agent.py", GUARDED))
    mine = project.write("test_mine.py", "# mine")
    flags = ("pin", "last", "-o", ".", "--name", "mine")
    assert "already exists" in project.cli(*flags, code=2).stderr
    project.write("agent.py", GUARDED.replace("weather(city).", "weather('Rome')."))
    assert "Rome" in project.cli(*flags, "--force", code=1).stderr
    assert mine.read_text() == "# mine"
    assert sorted(path.name for path in project.path.glob("*.*")) == [
        ".backtrail",
        "agent.py",
        "test_mine.py",
    ]


def test_a_failed_run_points_to_its_fixed_fork(project):
    project.python(project.write("agent.py", GUARDED), env={"DOWN": "1"}, code=1)
    failed = project.load().id
    project.cli("fork", failed, "--at", "2", "--live-tools")
    fork = project.load().id
    said = " ".join(project.cli("pin", failed).stdout.split())
    assert "does not prove that the agent is right" in said
    assert f"backtrail pin {fork[:8]}" in said
    project.cli("pin", fork)
    assert "2 passed" in run_tests(moved(project))


def test_a_fork_that_missed_its_expectation_is_pinned_as_a_failure(project):
    project.python(project.write("agent.py", GUARDED))
    project.cli("fork", "last", "--at", "2", "--live-tools", "--expect", "no such answer", code=1)
    assert "missed its --expect" in " ".join(project.cli("pin", "last").stdout.split())


def test_a_run_from_a_file_starts_only_what_the_user_names(project):
    project.python(project.write("agent.py", GUARDED))
    project.cli("export", "last", "--format", "jsonl", "-o", "run.jsonl")
    assert "Name the program" in project.cli("pin", "run.jsonl", code=3).stderr
    project.cli("pin", "run.jsonl", "--agent", "agent:plan")


def test_a_fix_that_is_not_in_the_code_is_refused_with_the_way_on(project, server):
    source = """
        import os, httpx2
        messages = [{"role": "system", "content": "Guess."}, {"role": "user", "content": "135 * 28"}]
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = httpx2.post(url, json={"model": "m", "messages": messages})
        print(reply.json()["choices"][0]["message"]["content"])
    """
    server.answer = lambda request: Say("3780" if "Work it out." in str(request) else "13528")
    project.python("-m", "backtrail", "run", "--", sys.executable, project.write("agent.py", source))
    project.cli("fork", "last", "--at", "1", "--system", "Work it out.", "--expect", "3780")
    refusal = project.cli("pin", "last", code=2).stderr
    assert "agent.py:" in refusal
    assert "system: Work it out." in refusal

    project.write("agent.py", source.replace("Guess.", "Work it out."))
    for command in refusal.splitlines()[-1].split("&&"):
        project.cli(*shlex.split(command)[1:])
    [test] = project.path.glob("tests/*.py")
    assert 'assert replay.answer == "3780"' in test.read_text("utf-8")

import csv
import json
import signal
import subprocess
import sys
import time
from functools import partial
from xml.etree import ElementTree

import pytest

from backtrail.evals.history import baseline_of, list_evaluations
from backtrail.store.base import RunQuery
from tests.support.model_server import Say

# A trial uses up its time by moving the clock, so that a slow machine takes no other trial's.
CLOCK = """
import time

def run_out_of_time():
    time.monotonic = lambda before=time.monotonic: before() + 1000
"""
AGENT = """
import os, sys, time
from concurrent.futures import ThreadPoolExecutor
import backtrail, clock

backtrail.init()

@backtrail.tool
def search(query):
    if query == "down":
        raise ConnectionError("refused")
    return "3780"

@backtrail.tool
def delete(name):
    return "deleted"

@backtrail.agent
def answer(question):
    print("thinking")
    match question:
        case "crash":
            sys.exit(3)
        case "hang":
            clock.run_out_of_time()
            ThreadPoolExecutor().submit(time.sleep, 600).result()
        case "loop":
            for _ in range(5):
                search("again")
            return "no idea"
        case "down":
            try:
                search("down")
            except ConnectionError:
                return "no idea"
        case "delete":
            delete("all")
    return f"答案是{search(question)}。"

def echo(question):
    return "broken" if os.environ.get("BROKEN") else question
"""


@pytest.fixture
def project(project):
    project.write("clock.py", CLOCK)
    return project


def write_cases(project, *cases):
    project.write("cases.jsonl", "".join(json.dumps(case) + "\n" for case in cases))


def evaluate(project, agent, *flags, **options):
    [report] = project.json("eval", "cases.jsonl", "--agent", f"agent:{agent}", *flags, **options)
    return report


def trials_of(report):
    return {case["id"]: case["trials"][0] for case in report["results"]}


def stored_runs(project):
    with project.workspace() as workspace:
        return workspace.summaries(RunQuery(limit=None))


def test_each_failure_gets_its_class_and_the_reports_agree(project):
    project.write("agent.py", AGENT)
    write_cases(
        project,
        {"id": "=fine", "input": "\x1b<b>", "expected": 3780, "tools": ["search"], "max_steps": 1},
        {"id": "crash", "input": "crash", "expected": 3780},
        {"id": "timeout", "input": "hang", "expected": 3780},
        {"id": "loop", "input": "loop", "expected": 3780},
        {"id": "tool_error", "input": "down", "expected": 3780},
        {"id": "format_error", "input": "x", "schema": {"type": "object"}, "forbidden_tools": ["search"]},
        {"id": "instruction_error", "input": "delete", "expected": 1, "forbidden_tools": ["del*"]},
        {"id": "wrong_answer", "input": "\x00", "expected": 378},
    )
    report = evaluate(project, "answer", "--jobs", "1", "--junit", "out/j.xml", "--csv", "out/t.csv")

    trials = trials_of(report)
    assert trials.pop("=fine")["passed"]
    assert {id: trial["failure"] for id, trial in trials.items()} == {id: id for id in trials}
    assert (trials["tool_error"]["step"], trials["instruction_error"]["step"]) == (1, 1)
    assert (report["cases"], report["repeat"], report["pass_rate"], report["pass_k"]) == (8, 1, 0.125, 0.125)
    assert report["failures"] == dict.fromkeys(trials, 1)
    assert [run.origin for run in stored_runs(project)] == ["eval"] * 8
    assert project.json("eval", "--list") == [report]
    suite = ElementTree.parse(project.path / "out/j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("8", "6", "1")
    rows = list(csv.DictReader((project.path / "out/t.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["case"], rows[1]["failure"]) == ("'=fine", "crash")


KINDS = """
import asyncio, threading, time
import backtrail

@backtrail.tool
def double(number):
    return number * 2

both, meeting = threading.Barrier(2, timeout=60), asyncio.Barrier(2)

def plain(question):
    both.wait()
    return f"it is {double(21)}"

async def awaited(question):
    await meeting.wait()
    return {"value": double(21)}

def returns_coroutine(question):
    return awaited(question)

@backtrail.agent
def streaming(question):
    yield from str(double(21))

async def streaming_async(question):
    for digit in str(double(21)):
        yield digit

def model(messages):
    if len(messages) > 1:
        return messages[-1]["content"]
    return {"tool_calls": [{"id": "1", "function": {"name": "double", "arguments": '{"number": 21}'}}]}

helper = backtrail.Agent(model, tools=[double])
"""


@pytest.mark.parametrize(
    "agent", ["plain", "awaited", "returns_coroutine", "streaming", "streaming_async", "helper"]
)
def test_any_kind_of_agent_runs_concurrently_as_one_run_a_trial(project, agent):
    project.write("agent.py", KINDS)
    write_cases(project, {"input": "q", "expected": 42, "tools": ["double"]})
    assert evaluate(project, agent, "--repeat", "2")["pass_k"] == 1
    assert len(stored_runs(project)) == 2
    assert [span.kind for span in project.load().spans] == ["agent"]


TYPED = """
import dataclasses, datetime

@dataclasses.dataclass
class Trip:
    day: datetime.date

def double(number: int):
    return number * 2

def plan(trip: Trip, note: str | None):
    return f"{trip.day.year} {note.strip()}"
"""


def test_an_input_arrives_as_the_type_that_the_agent_declares(project):
    project.write("agent.py", TYPED)
    project.write("cases.csv", "input,expected\n21,42")
    assert project.json("eval", "cases.csv", "--agent", "agent:double")[0]["pass_rate"] == 1
    write_cases(project, {"input": {"trip": {"day": "2031-01-04"}, "note": 7}, "expected": "2031 7"})
    assert evaluate(project, "plan")["pass_rate"] == 1
    project.cli("replay", "last")
    refused = project.cli("eval", "cases.jsonl", "--agent", "agent:double", code=2)
    assert "line 1: the input is no int" in refused.stderr


def test_a_trial_of_a_plain_function_replays(project):
    project.write("agent.py", KINDS)
    write_cases(project, {"input": "q", "expected": 42})
    evaluate(project, "streaming_async")
    project.cli("replay", "last")


def test_a_trial_that_timed_out_makes_no_more_calls(project):
    project.write(
        "agent.py",
        """
        import pathlib, threading, backtrail, clock
        second_began, first_ended = threading.Event(), threading.Event()

        @backtrail.tool
        def pay():
            pathlib.Path("paid").touch()

        def answer(question):
            if question == "second":
                second_began.set()
                return first_ended.wait()
            clock.run_out_of_time()
            second_began.wait()
            try:
                pay()
            finally:
                first_ended.set()
        """,
    )
    write_cases(project, {"input": "first"}, {"input": "second"})
    assert evaluate(project, "answer", "--jobs", "1")["failures"] == {"timeout": 1}
    assert not (project.path / "paid").exists()
    assert len(stored_runs(project)) == 2


def test_an_async_agent_that_blocks_its_loop_or_exits_spoils_no_later_trial(project):
    project.write(
        "agent.py",
        """
        import asyncio, time, clock
        async def answer(question):
            if question == "exit":
                raise SystemExit(1)
            if question != "fine":
                clock.run_out_of_time()
            time.sleep(600 * (question == "block"))
            await asyncio.sleep(600 * (question == "wait"))
            return question
        """,
    )
    write_cases(project, *({"input": word} for word in ("block", "wait", "exit", "fine")))
    report = evaluate(project, "answer", "--jobs", "1")
    assert (report["failures"], report["passed"]) == ({"crash": 1, "timeout": 2}, 1)


def test_checks_see_the_live_answer_and_nothing_unredacted_is_kept(project):
    project.write("agent.py", AGENT)
    address, other = "mei.lin@corp-mail.cn", "bob.ray@corp-mail.cn"
    write_cases(
        project,
        {"id": address, "input": f"write to {address}", "expected": "corp-mail.cn", "tags": [other]},
        {"id": "b", "input": "x" * 150 + f" {address}", "expected": other},
    )
    files = ("--report", "r.json", "--junit", "j.xml", "--csv", "t.csv")
    shown = project.cli("eval", "cases.jsonl", "--agent", "agent:echo", *files).stdout
    assert "1 of 2" in shown
    kept = [path for path in project.path.rglob("*") if path.is_file() and path.name != "cases.jsonl"]
    assert [path for path in kept if b"mei.lin" in path.read_bytes() or b"bob.ray" in path.read_bytes()] == []
    assert "corp-mail" not in shown


def test_the_other_checks(project):
    project.write("agent.py", AGENT)
    project.write(
        "own.py",
        "def short(answer, case):\n    assert len(answer) < case.extra.get('most', 99), 'long'"
        "\n    return True",
    )
    cases = {
        "close": {"input": "2 + 1 is about 3.01", "expected": 3, "tolerance": "1%"},
        "far": {"input": "3.1", "expected": 3, "tolerance": 0.05},
        "comma": {"input": "12.6", "expected": "12,5", "tolerance": "1,5 %"},
        "none": {"input": "a", "expected": "b", "check": "none"},
        "exact": {"input": "a b", "expected": "a", "check": "exact"},
        "regex": {"input": "AB-12", "regex": r"^[A-Z]+-\d+$"},
        "shape": {"input": '{"a": 1}', "schema": {"required": ["a"]}},
        "order": {"input": "x", "tool_order": ["search"]},
        "own": {"input": "abc", "most": 2},
    }
    write_cases(project, *({"id": id, **case} for id, case in cases.items()))
    trials = trials_of(evaluate(project, "echo", "--check", "own:short"))
    assert [id for id, trial in trials.items() if trial["passed"]] == [
        "close",
        "comma",
        "none",
        "regex",
        "shape",
    ]
    assert "AssertionError: long" in trials["own"]["reason"]


def test_a_model_judge_and_a_judge_that_is_down(project, server):
    project.write("agent.py", AGENT)
    write_cases(
        project, {"input": "Oslo", "expected": "Norway's capital"}, {"input": "Rome", "rubric": "Is Nordic"}
    )
    server.answer = lambda request: Say("I cannot say.")
    failed = project.cli("eval", "cases.jsonl", "--agent", "agent:echo", "--judge", "m", code=2)
    assert "did not answer in JSON" in failed.stderr

    server.answer = lambda request: Say(json.dumps({"pass": "Oslo" in str(request), "reason": "south"}))
    trials = trials_of(evaluate(project, "echo", "--judge", "m"))
    assert (trials["1"]["passed"], trials["2"]["reason"]) == (True, "The judge says “south”")
    assert all(run.llm_calls == 0 for run in stored_runs(project))


def test_gates_and_baselines(project):
    project.write("agent.py", AGENT)
    cases = [{"input": f"a{number}@corp-mail.cn", "expected": f"a{number}"} for number in range(8)]
    write_cases(project, *cases)
    evaluate(project, "echo", "--name", "good", "--report", "base.json", "--min-pass-rate", "100%")
    assert evaluate(project, "echo", "--baseline", "good")["comparison"]["verdict"] == "noise"
    broken = {"BROKEN": "1"}
    evaluate(project, "echo", "--name", "bad", "--min-pass-rate", "0.5", env=broken, code=1)
    assert "passed" in project.cli("diff", "experiment:good", "experiment:bad").stdout
    with project.workspace() as workspace:
        bad, again, good = list_evaluations(workspace)
        assert (baseline_of(workspace, bad), baseline_of(workspace, again)) == (again, good)

    project.write("other.csv", "input,expected\nx,x")
    project.cli("eval", "other.csv", "--agent", "agent:echo")
    assert evaluate(project, "echo", "--baseline", "last")["comparison"]["baseline"] == "bad"

    write_cases(project, {"input": "new", "expected": "new"}, *cases)
    elsewhere = broken | {"BACKTRAIL_HOME": str(project.path / "ci")}
    shown = project.cli(
        "eval", "cases.jsonl", "--agent", "agent:echo", "--baseline", "base.json", env=elsewhere, code=1
    )
    assert "100% → 0%, a regression" in shown.stdout
    assert "8 cases" in shown.stdout


def test_faults_differ_by_trial_and_repeat_by_seed(project):
    project.write("agent.py", AGENT)
    write_cases(project, {"input": "x", "expected": 3780})
    flags = ("--repeat", "30", "--fault", "search:503=0.5")
    first, second = (
        [t["passed"] for t in evaluate(project, "answer", *flags)["results"][0]["trials"]] for _ in "12"
    )
    assert first == second
    assert 5 < sum(first) < 25
    typo = project.cli("eval", "cases.jsonl", "--agent", "agent:answer", "--fault", "serch:503=1")
    assert "serch never matched" in typo.stderr


def test_cases_from_stored_runs(project):
    project.write("agent.py", AGENT)
    project.python("-c", "import agent; agent.answer('x'); agent.answer('to mei.lin@corp-mail.cn')")
    result = project.cli("eval", "name:answer", "--agent", "agent:answer", "--json")
    assert (json.loads(result.stdout)["cases"], json.loads(result.stdout)["pass_rate"]) == (1, 1)
    assert "was redacted" in result.stderr


@pytest.mark.parametrize(
    ("case", "flags", "said"),
    [
        ({"input": "x", "regex": "("}, (), "line 1: missing )"),
        ({"input": "x", "check": "os:abort"}, (), "there is no check os:abort"),
        ({"input": "x", "solution": 1}, (), "If the answers are under solution"),
        ({"input": "x"}, ("--csv", "cases.jsonl"), "would overwrite"),
        ({"input": "x"}, ("--baseline", "agent.py"), "is not a report"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(project, case, flags, said):
    project.write("agent.py", AGENT)
    write_cases(project, case)
    assert said in project.cli("eval", "cases.jsonl", "--agent", "agent:answer", *flags, code=2).stderr
    assert stored_runs(project) == []


STALLING = """
import os, time
PROMPT = open("prompt.txt").read()
def answer(question):
    with open("calls", "a") as calls:
        calls.write(question)
    time.sleep(600 * (question == os.environ.get("STALL")))
    return question
"""


def interrupt(project, how="kill"):
    project.write("agent.py", STALLING)
    project.write("prompt.txt", "Be brief.")
    write_cases(project, *({"input": letter, "expected": letter} for letter in "abcd"))
    command = [
        sys.executable,
        "-m",
        "backtrail",
        "eval",
        "cases.jsonl",
        "--agent",
        "agent:answer",
        "--jobs=1",
    ]
    # A test run in the background would pass on its own deafness to Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL) if how == "Ctrl-C" else None
    calls, env = project.write("calls", ""), project.env | {"STALL": "c"}
    with subprocess.Popen(
        command, cwd=project.path, env=env, preexec_fn=listen, stdout=subprocess.PIPE
    ) as child:
        while calls.read_text() != "abc" and child.poll() is None:
            time.sleep(0.05)
        child.send_signal(signal.SIGINT) if listen else child.kill()
        # The pipe closes only when the worker has gone too.
        child.communicate(timeout=60)
        assert child.returncode == 130 or not listen
    return project.write("calls", "")


@pytest.mark.parametrize(
    "how",
    ["kill", pytest.param("Ctrl-C", marks=pytest.mark.skipif(sys.platform == "win32", reason="signals"))],
)
def test_an_interrupted_evaluation_resumes_and_a_finished_one_does_not(project, how):
    calls = interrupt(project, how)
    resumed = evaluate(project, "answer", "--jobs", "1")
    assert (calls.read_text(), resumed["passed"], resumed["complete"]) == ("cd", 4, True)
    assert project.json("eval", "--list") == [resumed]
    assert evaluate(project, "answer", "--jobs", "1")["id"] != resumed["id"]
    assert calls.read_text() == "cdabcd"


@pytest.mark.parametrize(
    ("file", "addition", "flags", "said", "called"),
    [
        ("agent.py", "# better\n", (), "The code has changed", "abcd"),
        ("prompt.txt", "Be right.", (), "The code has changed", "abcd"),
        ("agent.py", "# better\n", ("--resume",), "2 of 4 trials are done", "cd"),
        ("cases.jsonl", '{"input": "e"}', (), "The cases have changed", "abcde"),
    ],
)
def test_a_change_after_an_interruption(project, file, addition, flags, said, called):
    calls = interrupt(project)
    project.write(file, (project.path / file).read_text() + addition)
    assert said in project.cli("eval", "cases.jsonl", "--agent", "agent:answer", "--jobs", "1", *flags).stderr
    assert calls.read_text() == called


def test_an_agent_that_is_stopped_loops_and_a_call_that_cannot_be_parsed_is_a_format_error(project):
    project.write(
        "agent.py",
        """
        import backtrail

        def double(number: int):
            return number * 2

        def model(messages):
            if messages[0]["content"] == "garble" and len(messages) > 1:
                return "I give up"
            arguments = '{"number": 21' + "}" * (messages[0]["content"] == "repeat")
            return {"tool_calls": [{"id": "1", "function": {"name": "double", "arguments": arguments}}]}

        helper = backtrail.Agent(model, tools=[double])
        """,
    )
    write_cases(
        project, {"id": "loop", "input": "repeat"}, {"id": "format_error", "input": "garble", "expected": 42}
    )
    trials = trials_of(evaluate(project, "helper"))
    assert [trial["failure"] for trial in trials.values()] == ["loop", "format_error"]


@pytest.mark.parametrize("jobs", ["1", "4"])
def test_a_case_that_ends_the_process_is_a_crash_and_the_rest_go_on(project, jobs):
    project.write(
        "agent.py",
        """
        import os, time
        import backtrail

        @backtrail.tool
        def echo(text):
            time.sleep(0.2)
            return os._exit(0) if text.startswith("die") else text

        def answer(question):
            return echo(question)
        """,
    )
    write_cases(
        project, *({"id": text, "input": text, "expected": text} for text in ("die", "a", "die 2", "b"))
    )
    report = evaluate(project, "answer", "--jobs", jobs, "--fresh")
    assert (report["passed"], report["failures"], report["complete"]) == (2, {"crash": 2}, True)
    assert trials_of(report)["die"]["step"] == 1
    assert project.json("eval", "--list") == [report]


def test_a_process_that_dies_outside_a_trial_is_an_error(project):
    project.write("agent.py", "import os; os._exit(0)")
    write_cases(project, {"input": "a"})
    assert "outside any trial" in project.cli("eval", "cases.jsonl", "--agent", "agent:answer", code=2).stderr


def test_a_check_is_timed_and_must_give_a_verdict(project):
    project.write(
        "agent.py",
        """
        import time
        answer = lambda question: question
        hangs = lambda answer: time.sleep(600)
        reports = lambda answer: {"pass": False}
        """,
    )
    write_cases(project, {"input": "a"})
    assert evaluate(project, "answer", "--check", "agent:hangs", "--timeout", "0.5")["failures"] == {
        "timeout": 1
    }
    refused = project.cli(
        "eval", "cases.jsonl", "--agent", "agent:answer", "--check", "agent:reports", code=2
    )
    assert "returned a dict" in refused.stderr


def test_a_resumed_evaluation_is_not_its_own_baseline(project):
    interrupt(project)
    flags = ("--agent", "agent:answer", "--baseline", "last")
    assert "No evaluation" in project.cli("eval", "cases.jsonl", *flags, code=2).stderr

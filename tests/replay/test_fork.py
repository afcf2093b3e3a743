"""A fork changes one thing, and pays only for the steps after it."""

import itertools
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.model_server import Response, Say

CALCULATOR = """
    import dataclasses, backtrail
    from kit import loop, ran

    @dataclasses.dataclass
    class Value:
        n: int
        unit: str = "units"

    @backtrail.tool
    def calculate(expression):
        ran(expression)
        return Value(eval(expression))

    def guarded(expression):
        try:
            return calculate(expression).n
        except TimeoutError as error:
            return f"timeout ({error})"

    print(loop("What is 135 * 28?", {"calculate": guarded}))
"""


def model(request):
    """Drops the operator unless told to keep it, and repeats what the tool says."""
    system, *_, last = request.body["messages"]
    if last["role"] == "tool":
        return Say(f"It is {last['content']}", usage=(1000, 0))
    expression = "135*28" if "operator" in system["content"] else "13528"
    return Say(calls=[("calculate", {"expression": expression})], usage=(1000, 0))


@pytest.fixture
def calculator(lab, server):
    server.answer = model
    assert lab.record(CALCULATOR).stdout == "It is 13528\n"
    server.requests.clear()
    return lab


def test_an_edited_result_keeps_its_type_and_only_later_steps_are_paid_for(calculator, server):
    parent = calculator.project.load()
    forked = calculator.fork("--at", 2, "--result", '{"n": 3780}', "--expect", "3780")
    assert (forked.stdout, len(server.requests), calculator.tools_run) == ("It is 3780\n", 1, [])
    assert (forked.report["verdict"], forked.report["live_calls"]) == ("passed", 1)
    assert forked.report["cost_usd"] == pytest.approx(0.0025)

    fork = calculator.project.load()
    assert (fork.id, fork.origin, fork.parent_run_id) == (forked.report["runs"][0], "fork", parent.id)
    assert [step.served_from for step in fork.steps] == [parent.steps[0].id, None, None]
    assert calculator.replay().stdout == "It is 3780\n"


@pytest.mark.parametrize(
    ("flags", "said", "requests", "tools_run"),
    [
        (["--at", 2, "--error", "TimeoutError: slow"], "It is timeout (slow)", 1, []),
        (["--at", 2, "--args", '{"expression": "135*28"}', "--live-tools"], "It is 3780", 1, ["135*28"]),
        (["--at", 3, "--reply", "No idea"], "No idea", 0, []),
        (["--at", 1, "--reply", '{"tool_calls": [{"name": "calculate", "arguments": {"expression": "2*3"}}]}',
          "--live-tools=calc*"], "It is 6", 1, ["2*3"]),
        (["--at", 1, "--live-tools"], "It is 13528", 2, []),
        (["--at", 1, "--to", 2], "", 1, []),
    ],
)  # fmt: skip
def test_edits(calculator, server, flags, said, requests, tools_run):
    forked = calculator.fork(*flags)
    assert (forked.stdout.strip(), len(server.requests), calculator.tools_run) == (said, requests, tools_run)


def test_request_edits_hold_for_every_later_call_and_an_unrecorded_tool_call_stops_the_fork(
    calculator, server
):
    flags = [
        "--at",
        1,
        "--system",
        "Keep each operator.",
        "--model",
        "gpt-4o-mini",
        "--temperature",
        0,
        "--seed",
        7,
    ]
    stopped = calculator.fork(*flags, code=3)
    assert (stopped.report["tools_to_allow"], calculator.tools_run) == (["calculate"], [])
    assert "--live-tools=calculate" in stopped.stderr

    assert calculator.fork(*flags, "--live-tools", "calculate", ref="last~1").stdout == "It is 3780\n"
    sent = {
        (body["messages"][0]["content"], body["model"], body["temperature"], body["seed"])
        for body in (request.body for request in server.requests)
    }
    assert sent == {("Keep each operator.", "gpt-4o-mini", 0, 7)}

    fork = calculator.project.load()
    shown = {(step.name, step.prompt.messages[0].text, step.prompt.params["seed"]) for step in fork.llm_steps}
    assert shown == {("gpt-4o-mini", "Keep each operator.", 7)}
    assert [line.message.text for line in fork.transcript[:2]] == ["Keep each operator.", "What is 135 * 28?"]
    assert calculator.replay().stdout == "It is 3780\n"


def test_a_fork_of_a_fork_keeps_the_first_ones_settings(calculator, server):
    calculator.fork("--at", 1, "--model", "gpt-4o-mini", "--seed", 1)
    calculator.fork("--at", 3, "--seed", 2)
    assert [server.requests[-1].body[name] for name in ("model", "seed")] == ["gpt-4o-mini", 2]


def test_steps_before_the_point_are_served_though_the_prompt_has_changed(calculator, server):
    calculator.change("Be brief.", "Be verbose.", "kit.py")
    assert calculator.fork("--at", 3, "--expect", "3780", code=1).report["verdict"] == "failed"
    assert [request.body["messages"][0]["content"] for request in server.requests] == ["Be verbose."]


def test_the_editor_changes_a_step(calculator):
    editor = """
        import pathlib, sys
        step = pathlib.Path(sys.argv[1])
        step.write_text(step.read_text().replace(": 13528", ": 7"))
    """
    calculator.project.write("editor.py", editor)
    env = {"VISUAL": f'"{Path(sys.executable).as_posix()}" editor.py'}
    assert calculator.fork("--at", 2, "--edit", env=env).stdout == "It is 7\n"


def test_bad_input_is_refused_before_anything_is_spent(calculator, server):
    for flags, code, words in [
        (["--at", 4], 2, "no step 4"),
        (["--at", 1, "--result", "1"], 2, "model call"),
        (["--at", 2, "--reply", "x"], 2, "--result"),
        (["--at", 2, "--result", "{oops"], 2, "not JSON"),
        (["--at", 2, "--result", "3780"], 2, "Value"),
        (["--at", 2, "--result", '{"m": 1}'], 2, "no field 'm'"),
        (["--at", 2, "--args", '{"expression": "1"}'], 3, "--live-tools=calculate"),
        (["--at", 1, "--model", "homemade", "--max-cost", 1], 3, "not known"),
        (["--at", 1, "--max-cost", "nan"], 2, "amount"),
        (["--at", 1, "--allow-host", "localhost:99999"], 2, "HOST:PORT"),
        (["--at", 1, "--check", "missing:check"], 2, "Cannot import"),
    ]:
        assert words in calculator.fork(*flags, code=code).stderr
    assert server.requests == []


def test_a_missing_key_is_noticed_first(lab, server):
    lab.record("from kit import ask\nask('Hello')", env={"OPENAI_API_KEY": "sk-Zq8wX2vB7nM4kL9pR5tYAb3dE6gH"})
    assert "Set OPENAI_API_KEY" in lab.fork("--at", 1, env={"OPENAI_API_KEY": None}, code=3).stderr
    assert len(server.requests) == 1


def test_keys_that_the_program_loads_from_dotenv_are_neither_missed_nor_hidden(lab):
    keys = {"OPENAI_API_KEY": "sk-Zq8wX2vB7nM4kL9pR5tYAb3dE6gH", "MAPS_API_KEY": "Hq7wX2vB7nM4kL9pR5tY"}
    lab.record("import os\nfrom kit import ask\nask('Hello')\nprint(os.getenv('MAPS_API_KEY'))", env=keys)
    lab.project.write(".env", "".join(f"{name}={value}\n" for name, value in keys.items()))
    assert lab.fork("--at", 1, "--live-tools", env=dict.fromkeys(keys)).stdout == "None\n"


def test_an_edit_that_was_never_reached_is_no_pass(calculator):
    calculator.change('print(loop("What is 135 * 28?", {"calculate": guarded}))', "print(3780)")
    forked = calculator.fork("--at", 2, "--result", '{"n": 3780}', "--expect", 3780, code=3)
    assert "before it reached step 2" in forked.stderr


def test_an_edit_whose_call_is_left_out_is_no_pass(calculator):
    calculator.change("calculate(expression).n", "3780")
    forked = calculator.fork("--at", 2, "--result", '{"n": 1}', "--expect", 3780, code=3)
    assert "the edit was not tried" in forked.stderr


def test_a_tool_that_has_lost_its_decorator_does_not_run(calculator):
    calculator.change("@backtrail.tool", "")
    for command in (["replay"], ["fork", "--at", 1]):
        assert "--live-tools=calculate" in calculator.command(*command, code=3).stderr
    assert calculator.tools_run == []


def test_samples_give_a_pass_rate_that_leaves_out_those_that_stopped(calculator, server):
    unrecorded = Say(calls=[("calculate", {"expression": "1"})])
    answers = itertools.chain([Say("3780"), Say("3780"), Say("no"), unrecorded, Response({}, 401)])
    server.answer = lambda request: next(answers)
    calculator.project.write("checks.py", "def right(run): return run.answer == '3780'")
    forked = calculator.fork("--at", 3, "--samples", 5, "--check", "checks:right", "--min-pass-rate", 0.5)
    report = forked.report
    assert (report["passed"], report["failed"], report["stopped"], len(report["runs"])) == (2, 1, 2, 5)
    assert report["interval"] == pytest.approx([0.2077, 0.9385], abs=1e-3)
    assert "2 of 3 passed" in forked.stderr


def test_the_cost_cap_holds_across_samples(calculator, server):
    report = calculator.fork("--at", 1, "--samples", 3, "--jobs", 1, "--max-cost", 0.006).report
    assert len(server.requests) == 3
    assert [sample["grade"] for sample in report["samples"]] == ["finished", "stopped", "stopped"]


def test_changed_calls_that_ran_side_by_side_are_ambiguous(lab, server):
    lab.record("""
        import asyncio, backtrail
        from kit import ask

        @backtrail.tool
        async def search(word): await asyncio.sleep(0.01)

        async def main(): await asyncio.gather(search("a"), search("b"))

        asyncio.run(main())
        ask("Sum up")
    """)
    lab.change('search("a"), search("b")', 'search("x"), search("y")')
    assert "side by side" in lab.fork("--at", 3, code=3).stderr
    assert len(server.requests) == 1


def test_an_earlier_call_that_cannot_be_placed_is_never_made(lab, server):
    lab.record("import backtrail\nfrom kit import ask\nwith backtrail.span('plan'): ask('One')\nask('Two')")
    lab.change("'plan'): ask('One')", "'draft'): ask('Uno')")
    assert "--at 1" in lab.fork("--at", 2, code=3).stderr
    assert len(server.requests) == 2


def test_a_model_that_is_a_function_forks_too(lab):
    lab.record("""
        import backtrail

        @backtrail.llm
        def model(messages, temperature): return {"content": f"{messages[0]['content']} at {temperature}"}

        print(model([{"role": "system", "content": "Old"}], 1.0)["content"])
    """)
    assert lab.fork("--at", 1, "--system", "New", "--temperature", 0).stdout == "New at 0.0\n"
    assert lab.fork("--at", 1, "--reply", "Mine").stdout == "Mine\n"
    assert "no seed" in lab.fork("--at", 1, "--seed", 1, code=2).stderr


OFFERING = """
    import backtrail
    from kit import ask, ran

    def erase(): ran("erase")

    @backtrail.tool
    def look(): ran("look")

    tools = {"erase": erase, "look": look}
    schemas = [{"type": "function", "function": {"name": name}} for name in tools]
    for call in ask("Tidy up", tools=schemas).get("tool_calls", ()):
        tools[call["function"]["name"]]()
"""


def test_a_bare_tool_that_the_recording_never_used_does_not_run_either(lab, server):
    lab.record(OFFERING)
    run_id = lab.project.load().id
    server.answer = lambda request: Say(calls=[("erase", {})])
    stopped = lab.fork("--at", 1, ref=run_id, code=3).report
    assert (stopped["tools_to_allow"], lab.tools_run) == (["erase"], [])
    assert stopped["cost_usd"] > 0
    lab.fork("--at", 1, "--reply", '{"tool_calls": [{"name": "erase"}]}', ref=run_id, code=3)
    assert lab.tools_run == []

    server.script(Say(calls=[("erase", {"user": "redacted-7408d202eecd@example.com"})]))
    assert "--value" in lab.fork("--at", 1, "--live-tools=erase", ref=run_id, code=3).stderr
    server.answer = lambda request: Say(calls=[("erase", {})])
    lab.fork("--at", 1, "--live-tools=erase", ref=run_id)
    assert lab.tools_run == ["erase"]
    server.answer = lambda request: Say(calls=[("look", {})])
    assert "look was never recorded" in lab.fork("--at", 1, ref=run_id, code=3).stderr


def test_a_bare_tool_in_no_schema_is_not_started_by_a_stream_which_keeps_its_cost(lab, server):
    lab.record("""
        import os, httpx2
        from kit import ran

        body = {"model": "gpt-4o", "messages": [], "stream": True, "stream_options": {"include_usage": True}}
        with httpx2.stream("POST", os.environ["SERVER_URL"] + "/v1/chat/completions", json=body) as reply:
            for line in reply.iter_lines():
                if "erase" in line: ran("erase")
    """)
    server.answer = lambda request: Say(calls=[("erase", {})])
    stopped = lab.fork("--at", 1, code=3).report
    assert (stopped["tools_to_allow"], lab.tools_run) == (["erase"], [])
    assert stopped["cost_usd"] > 0


def test_a_stand_in_that_a_live_tool_would_get_is_refused_before_anything_is_spent(lab, server):
    server.script(Say(calls=[("mail", {"to": "li.na@qq.com"})]), Say("Sent"))
    lab.record("""
        import backtrail
        from kit import loop

        @backtrail.tool(live=True)
        def mail(to): return "ok"

        loop("Write to her", {"mail": mail})
    """)
    assert "--value" in lab.fork("--at", 1, code=3).stderr
    assert len(server.requests) == 2


def test_a_stand_in_is_not_sent_to_a_model_that_runs_tools_itself(lab, server):
    server.answer = lambda request: Response({"output": []})
    lab.record("""
        import os, backtrail, httpx2

        @backtrail.tool
        def customer(): return "li.na@qq.com"

        body = {"model": "gpt-4o", "input": customer(), "tools": [{"type": "web_search"}]}
        httpx2.post(os.environ["SERVER_URL"] + "/v1/responses", json=body)
    """)
    assert "--value" in lab.fork("--at", 2, code=3).stderr
    assert len(server.requests) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_ctrl_c_ends_the_samples_under_way_and_starts_no_more(calculator, server):
    asked, released = threading.Event(), threading.Event()
    server.answer = lambda request: (asked.set(), released.wait(), model(request))[-1]
    command = [sys.executable, "-m", "backtrail", "fork", "last", "--at=1", "--samples=5", "--jobs=1"]
    project = calculator.project
    with subprocess.Popen(command, cwd=project.path, env=project.env, stderr=subprocess.PIPE) as fork:
        assert asked.wait(120)
        fork.send_signal(signal.SIGINT)
        said = fork.communicate()[1]
    released.set()
    assert (fork.returncode != 0, b"Traceback" in said, len(server.requests)) == (True, False, 1)

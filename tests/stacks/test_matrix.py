"""Every stack in every mode: an ordinary program on the real packages, against a local server."""

import json
import os
import subprocess
import time

import pytest

from tests.support.model_server import Say

CELLS = {
    "openai_chat": [
        "plain",
        "streamed",
        "asynchronous",
        "async_streamed",
        "azure_over_httpx",
        "over_requests",
    ],
    "openai_responses": ["plain", "async_streamed"],
    "anthropic": ["plain", "streamed", "asynchronous", "async_streamed"],
    "gemini": ["plain", "streamed", "asynchronous", "async_streamed"],
    "openai_agents": ["plain", "asynchronous", "async_streamed"],
    "pydantic_ai": ["plain", "async_streamed", "anthropic_model", "gemini_model"],
    "langchain": ["plain", "streamed_own_graph", "asynchronous", "async_streamed"],
    "smolagents": ["plain", "streamed", "code"],
    "litellm": ["plain", "streamed_gemini", "async_anthropic", "async_streamed"],
    "mcp": ["stdio", "http", "http_with_session", "under_agents_sdk"],
}
WITH_AGENTS = ("openai_agents", "pydantic_ai", "langchain", "smolagents")
ANSWER = "北京和巴黎是晴天"
YESTERDAY = {"CLOCK_OFFSET_S": "-86400"}
NO_KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"])


def turns(name, mode):
    """What the model says to the greeting, and then to the question."""
    cities = [["北京"], ["Paris", "Atlantis"]]
    if mode == "code":
        lines = [[f"print(weather({city!r}))" for city in group] for group in cities]
        blocks = [["final_answer('你好')"], *lines, [f"final_answer({ANSWER!r})"]]
        return [Say("<code>\n" + "\n".join(block) + "\n</code>") for block in blocks]
    calls = [Say(calls=[("weather", {"city": city}) for city in group]) for group in cities]
    if name == "smolagents":
        hello, answer = (Say(calls=[("final_answer", {"answer": text})]) for text in ("你好", ANSWER))
        return [hello, *calls, answer]
    return [Say("你好"), *calls, Say(ANSWER)]


@pytest.fixture
def cell(stack, project, name, mode):
    program = stack(f"on_{name}")
    project.env["PYTHON_COMMAND"] = program.python
    if not mode.startswith("http"):
        yield program
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*program.command, "serve_http"], cwd=project.path, env=project.env, **pipes
    ) as mcp:
        project.env["MCP_URL"] = f"http://127.0.0.1:{int(mcp.stdout.readline())}/mcp"
        yield program
        mcp.communicate()


@pytest.mark.parametrize(("name", "mode"), [(name, mode) for name, modes in CELLS.items() for mode in modes])
def test_a_stack_is_recorded_replayed_and_forked(stack, cell, project, server, name, mode):
    script = turns(name, mode)
    server.script(*script, *script)
    unrecorded = cell.plain(mode)
    assert ANSWER in unrecorded.stdout
    assert cell.take_effects() == ["Atlantis", "Paris", "北京"]

    assert cell.record(mode, env=YESTERDAY).stdout == unrecorded.stdout
    assert cell.take_effects() == ["Atlantis", "Paris", "北京"]
    check_tree(run := project.load(), name, mode)
    assert run.started_at < time.time() - 86_000 or not hasattr(os, "fork")

    connections = server.connections
    assert cell.cli("replay", "last", env=NO_KEYS).stdout == unrecorded.stdout
    diverged = cell.cli("replay", "last", "--report", "report.json", env={"TONE": "in verse"}, code=1)
    assert json.loads((project.path / "report.json").read_text())["step"] == 2
    assert "verse" in diverged.stderr
    assert (server.connections, cell.take_effects()) == (connections, [])

    server.requests.clear()
    server.script(*script[2:])
    assert cell.cli("fork", run.id, "--at", "3", "--result", '"stormy"').stdout == unrecorded.stdout
    assert len(server.requests) == 2
    assert "stormy" in json.dumps(server.requests[0].body)
    assert cell.take_effects() == []

    if mode == CELLS[name][0]:
        # In a fresh Python, where the hooks go in as the program imports each library.
        server.script(*script)
        stack(f"on_{name}", preloaded=False).record(mode, flags=["--fault", "weather:empty=1"])
        assert [step.attempts[0].injected for step in project.load().tool_steps[:1]] == ["empty"]
        assert "sunny" not in json.dumps(server.requests[-1].body)


def check_tree(run, name, mode):
    assert (run.status, run.obstacles, run.answer) == ("ok", [], ANSWER)
    assert [step.kind for step in run.steps] == ["llm", "llm", "tool", "llm", "tool", "tool", "llm"]
    assert (run.input_tokens, run.output_tokens, run.unpriced_steps) == (80, 20, [])
    assert all(len(step.attempts) == 1 and not step.incomplete and not step.inferred for step in run.steps)

    tools = {step.input["city"]: step for step in run.tool_steps}
    assert {city: (step.name, step.status) for city, step in tools.items()} == {
        "北京": ("weather", "ok"),
        "Paris": ("weather", "ok"),
        "Atlantis": ("weather", "error"),
    }
    assert "sunny in Paris" in str(tools["Paris"].output)
    assert "no such city" in tools["Atlantis"].error.message
    if name in (*WITH_AGENTS, "anthropic", "gemini"):
        assert f"on_{name}.py:" in run.tool_steps[0].code
        assert "weather(city: str)" in run.tool_steps[0].attrs["source"]
    if mode != "code":
        assert [step.requested_by for step in run.tool_steps] == [2, 4, 4]
        assert [tool.name for tool in run.steps[-1].prompt.tools][:1] == ["weather"]

    history = run.steps[-1].prompt.messages
    assert "You report the weather" in "".join(
        message.text for message in history if message.role == "system"
    )
    assert "sunny in 北京" in "".join(message.text for message in history)
    if name in WITH_AGENTS:
        assert [span.name for span in run.spans if span.kind == "agent"] == ["Forecaster"] * 2
        assert {step.parent_id for step in run.steps} <= {span.id for span in run.spans}

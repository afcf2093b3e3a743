"""What frameworks do beyond a loop of tools: handoffs, structured output, sub-agents, pauses and tracing."""

import ast
import json

import pytest

from tests.support.model_server import Response, Say, sse
from tests.support.protocols import by_path

PARIS = Say(calls=[("weather", {"city": "Paris"})])
ASK = Say(calls=[("ask", {"input": "Paris?"})])
FRAMEWORKS = ["openai_agents", "pydantic_ai", "langchain"]


def outline(run):
    """Each step and span, after the names of those around it."""
    parts = {part.id: part for part in (*run.spans, *run.steps)}

    def path(part):
        return (f"{path(parts[part.parent_id])} > " if part.parent_id in parts else "") + part.name

    return [path(part) for part in sorted(parts.values(), key=lambda part: part.started_at)]


def recorded_and_replayed(program, server, case):
    """Records `case`, and checks that it replays with no connection and no tool's effect."""
    recorded = program.record(case)
    program.take_effects()
    connections = server.connections
    assert program.cli("replay", "last").stdout == recorded.stdout
    assert (server.connections, program.take_effects()) == (connections, [])
    return program.project.load()


def answer(name, text):
    return Say(calls=[("final_answer", {"answer": text})]) if name == "smolagents" else Say(text)


def unhooked_call(name, request):
    if name != "openai_agents":
        return PARIS
    body = by_path(PARIS, request).body
    body["output"][0] |= {"type": "custom_tool_call", "input": "Paris"}
    return Response(body)


def test_agents_sdk_handoffs_and_guardrails_are_spans(stack, server):
    server.script(Say(calls=[("transfer_to_forecaster", {})]), PARIS, Say('{"city": "Paris"}'))
    run = recorded_and_replayed(stack("on_openai_agents"), server, "handoff")
    assert outline(run) == [
        "Triage",
        "Triage > on_topic",
        "Triage > gpt-4o",
        "Triage > Triage → Forecaster",
        "Triage > Forecaster",
        "Triage > Forecaster > gpt-4o",
        "Triage > Forecaster > weather",
        "Triage > Forecaster > gpt-4o",
    ]
    assert [span.kind for span in run.spans] == ["agent", "guardrail", "handoff", "agent"]
    assert (run.input, run.answer) == ("Paris?", {"city": "Paris"})


def test_agents_sdk_replays_with_its_own_tracing_on(stack, server):
    script = iter([PARIS, Say("sunny")])
    server.answer = lambda request: Response({}) if "traces" in request.path else next(script)
    run = recorded_and_replayed(stack("on_openai_agents"), server, "traced")
    assert any(request.path == "/v1/traces/ingest" for request in server.requests)
    assert ([step.kind for step in run.steps], run.io_calls) == (["llm", "tool", "llm"], [])


def test_five_parallel_tools_get_their_own_results_100_times(stack, server):
    def cities(round):
        return [f"city {round}.{n}" for n in range(5)]

    calls = (Say(calls=[("weather", {"city": city}) for city in cities(round)]) for round in range(100))
    server.script(*(turn for say in calls for turn in (say, Say("done"))))
    program = stack("on_openai_agents")
    program.record("five_at_once")
    assert len(program.take_effects()) == 500
    outputs = ast.literal_eval(program.cli("replay", "last").stdout)
    assert outputs == [[f"sunny in {city}" for city in cities(round)] for round in range(100)]
    assert program.take_effects() == []


@pytest.mark.parametrize("name", [*FRAMEWORKS, "smolagents"])
class TestEachFramework:
    def test_a_sub_agent_is_a_span_inside_its_caller(self, stack, server, name):
        ask = Say(calls=[("Forecaster", {"task": "Paris?"})]) if name == "smolagents" else ASK
        server.script(ask, PARIS, answer(name, "sunny"), answer(name, "It is sunny."))
        run = recorded_and_replayed(stack(f"on_{name}"), server, "sub_agent")
        path = next(line for line in outline(run) if line.endswith("weather"))
        assert path.lower().startswith("boss > ")
        assert " > Forecaster > " in path
        assert (run.answer, len(run.llm_steps), run.input_tokens) == ("It is sunny.", 4, 80)

    def test_a_decorated_tool_is_one_step_with_its_policies_and_runs_live(self, stack, project, server, name):
        server.script(PARIS, Say(calls=[("weather", {"town": 7})]), answer(name, "sunny"))
        program = stack(f"on_{name}")
        program.record("decorated")
        (step,) = (step for step in project.load().tool_steps if step.input != {"town": 7})
        assert (step.name, len(step.attempts), step.output, step.requested_by) == (
            "sky.weather",
            2,
            "sunny in Paris",
            1,
        )
        program.cli("replay", "last")
        assert program.take_effects() == ["Paris", "Paris"]

    def test_arguments_that_the_framework_refuses_are_a_failed_step(self, stack, server, name):
        server.script(
            answer(name, "hello"), Say(calls=[("weather", {"town": 7})]), PARIS, answer(name, "sunny")
        )
        run = recorded_and_replayed(stack(f"on_{name}"), server, "plain")
        assert [(step.input, step.status, step.inferred) for step in run.tool_steps] == [
            ({"town": 7}, "error", False),
            ({"city": "Paris"}, "ok", False),
        ]

    def test_a_fork_changes_the_arguments_of_a_tool(self, stack, server, name):
        server.script(answer(name, "hello"), PARIS, answer(name, "sunny"), answer(name, "in Rome"))
        program = stack(f"on_{name}")
        program.record("plain")
        program.cli("fork", "last", "--at", "3", "--args", '{"city": "Rome"}', "--live-tools")
        assert "sunny in Rome" in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("name", FRAMEWORKS)
class TestFrameworksThatPause:
    def test_a_run_that_waits_for_a_person_is_paused(self, stack, server, name):
        server.script(PARIS)
        assert recorded_and_replayed(stack(f"on_{name}"), server, "approval").status == "paused"

    def test_a_run_that_is_resumed_is_not(self, stack, project, server, name):
        project.env["RESUME"] = "1"
        server.script(PARIS, Say("sunny"))
        run = recorded_and_replayed(stack(f"on_{name}"), server, "approval")
        assert (run.status, run.answer, run.tool_steps[-1].output) == ("ok", "sunny", "sunny in Paris")

    @pytest.mark.parametrize("case", ["unhooked", "unanswered"])
    def test_a_tool_that_no_hook_sees_blocks_replay(self, stack, server, name, case):
        server.answer = lambda request: (
            unhooked_call(name, request) if len(server.requests) == 1 else Say("ok")
        )
        program = stack(f"on_{name}")
        program.record(case)
        assert program.take_effects() == ["Paris"]
        assert "weather" in program.cli("replay", "last", code=3).stderr
        assert program.take_effects() == []

    def test_a_fork_stops_before_a_tool_that_no_hook_sees(self, stack, server, name):
        server.answer = lambda request: (
            Say("ok") if len(server.requests) == 1 else unhooked_call(name, request)
        )
        program = stack(f"on_{name}")
        program.record("unanswered")
        assert "--live-tools=weather" in program.cli("fork", "last", "--at", "1", code=3).stderr
        assert program.take_effects() == []

    def test_a_tool_whose_result_is_the_answer_is_held_back(self, stack, server, name):
        server.script(PARIS)
        run = recorded_and_replayed(stack(f"on_{name}"), server, "ending_in_a_tool")
        assert [(step.output, step.requested_by) for step in run.tool_steps] == [("sunny in Paris", 1)]


@pytest.mark.parametrize(("name", "tool"), [("pydantic_ai", "final_result"), ("langchain", "Forecast")])
def test_structured_output_is_no_step_even_when_it_is_sent_back(stack, server, name, tool):
    server.script(PARIS, *(Say(calls=[(tool, {"city": city})]) for city in ("Paris", "Rome")))
    run = recorded_and_replayed(stack(f"on_{name}"), server, "structured")
    assert ([step.name for step in run.tool_steps], run.answer) == (["weather"], {"city": "Rome"})


def test_a_langchain_tool_that_updates_the_state_does_so_in_replay(stack, server):
    server.script(PARIS, Say("sunny"))
    run = recorded_and_replayed(stack("on_langchain"), server, "command")
    assert (run.steps[1].input, run.answer) == ({"city": "Paris"}, {"messages": "sunny", "cities": ["Paris"]})
    assert outline(run)[:5] == [
        "Forecaster",
        "Forecaster > model",
        "Forecaster > model > gpt-4o",
        "Forecaster > tools",
        "Forecaster > tools > weather",
    ]


def test_middleware_runs_again_in_replay_but_performs_no_call(stack, server):
    server.script(Say(calls=[("weather", {"city": "Atlantis"})]), Say("yes"), Say("no such city"))
    run = recorded_and_replayed(stack("on_langchain"), server, "middleware")
    assert [step.status for step in run.tool_steps] == ["error", "error"]


def test_middleware_that_runs_a_tools_function_itself_blocks_replay(stack, server):
    server.script(PARIS, Say("sunny"))
    program = stack("on_langchain")
    program.record("middleware_that_runs_the_tool")
    assert program.take_effects() == ["Paris"]
    assert "weather" in program.cli("replay", "last", code=3).stderr
    assert program.take_effects() == []


@pytest.mark.parametrize(("city", "code"), [("Paris", 0), ("Rome", 3)])
def test_a_smolagents_tool_replays_unless_its_own_call_passes_the_hook_by(stack, server, city, code):
    server.script(Say(f"<code>final_answer(weather('{city}'))</code>"))
    program = stack("on_smolagents")
    program.record("own_call")
    assert program.take_effects() == [city]
    program.cli("replay", "last", code=code)
    assert program.take_effects() == []


def test_a_loop_with_no_decorator_is_refused_and_replays_with_live_tools(stack, project, server):
    project.env["UNDECORATED"] = "1"
    server.script(Say("hello"), PARIS, Say("sunny"))
    program = stack("on_openai_chat")
    recorded = program.record("plain")
    assert "Put @backtrail.tool" in program.cli("replay", "last", code=3).stderr
    assert program.take_effects() == ["Paris"]
    assert program.cli("replay", "last", "--live-tools").stdout == recorded.stdout
    assert (program.take_effects(), len(server.requests)) == (["Paris"], 3)


def test_a_loop_on_geminis_interactions_is_read_and_refused_likewise(stack, project, server):
    usage = {"total_input_tokens": 20, "total_output_tokens": 2, "total_thought_tokens": 3}
    call = {"type": "function_call", "id": "c", "name": "weather", "arguments": {"city": "Paris"}}
    events = sse(
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": t}} for t in "晴天"),
        {
            "event_type": "interaction.completed",
            "interaction": {"id": "2", "status": "completed", "usage": usage},
        },
    )
    server.script(
        Response({"id": "1", "status": "requires_action", "steps": [call], "usage": usage}), Response(events)
    )
    program = stack("on_gemini")
    assert program.record("interactions").stdout == "晴天\n"
    run = project.load()
    assert (run.answer, run.input_tokens, run.output_tokens) == ("晴天", 40, 10)
    assert [message.role for message in run.steps[-1].prompt.messages] == ["user", "assistant", "tool"]
    assert "Put @backtrail.tool" in program.cli("replay", "last", code=3).stderr
    assert program.cli("replay", "last", "--live-tools").stdout == "晴天\n"


def test_the_tools_of_an_anthropic_session_are_held_back(stack, server):
    run = recorded_and_replayed(stack("on_anthropic"), server, "session_tools")
    assert [step.output for step in run.steps] == ["sunny in Paris"] * 2


def test_a_call_that_litellm_sends_from_rust_is_reported_and_never_replayed(stack, server):
    server.script(Say("hello"))
    program = stack("on_litellm")
    recorded = program.record("from_rust")
    assert (recorded.stdout, "from Rust" in recorded.stderr) == ("hello\n", True)
    assert "from Rust" in program.cli("replay", "last", code=3).stderr
    assert len(server.requests) == 1

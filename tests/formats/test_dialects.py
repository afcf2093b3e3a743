"""The same two calls, as each library reports them."""

import json

import pytest

from backtrail.model.messages import Usage
from tests.support.spans import log, logs, pairs, span, text, traces

J = json.dumps
ARGUMENTS = {"city": "Paris"}
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": J(ARGUMENTS)}}
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
REPLY = {"role": "assistant", "content": None, "tool_calls": [CALL]}
PARTS = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "c1"} | CALL["function"]]}]
GEN_AI_TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "weather",
    "gen_ai.tool.call.arguments": J(ARGUMENTS),
    "gen_ai.tool.call.result": "sunny",
}
GEN_AI = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 7,
    "gen_ai.usage.cache_read.input_tokens": 900,
    "gen_ai.usage.cache_write.input_tokens": 90,
}


def numbered(form):
    return {form.format(n, key): value for n, message in enumerate(ASKED) for key, value in message.items()}


DIALECTS = {
    "gen_ai": (
        GEN_AI
        | {
            "gen_ai.system_instructions": J([{"type": "text", "content": "Be brief."}]),
            "gen_ai.input.messages": J([text("user", "Weather?")]),
            "gen_ai.output.messages": J(PARTS),
        },
        GEN_AI_TOOL,
    ),
    "gen_ai structured": (
        GEN_AI
        | {
            "gen_ai.input.messages": [text("system", "Be brief."), text("user", "Weather?")],
            "gen_ai.output.messages": PARTS,
        },
        GEN_AI_TOOL | {"gen_ai.tool.call.arguments": ARGUMENTS},
    ),
    "openinference": (
        numbered("llm.input_messages.{}.message.{}")
        | {
            "openinference.span.kind": "LLM",
            "llm.model_name": "m",
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
            "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "weather",
            "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": J(ARGUMENTS),
            "llm.token_count.prompt": 1000,
            "llm.token_count.completion": 7,
            "llm.token_count.prompt_details.cache_read": 900,
            "llm.token_count.prompt_details.cache_write": 90,
        },
        {
            "openinference.span.kind": "TOOL",
            "tool.name": "weather",
            "input.value": J(ARGUMENTS),
            "output.value": "sunny",
        },
    ),
    "openllmetry": (
        numbered("gen_ai.prompt.{}.{}")
        | {
            "llm.request.type": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.completion.0.role": "assistant",
            "gen_ai.completion.0.tool_calls.0.id": "c1",
            "gen_ai.completion.0.tool_calls.0.name": "weather",
            "gen_ai.completion.0.tool_calls.0.arguments": J(ARGUMENTS),
            "gen_ai.usage.prompt_tokens": 10,
            "gen_ai.usage.completion_tokens": 7,
            "gen_ai.usage.cache_read_input_tokens": 900,
            "gen_ai.usage.cache_creation_input_tokens": 90,
        },
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "weather",
            "traceloop.entity.input": J({"args": [], "kwargs": ARGUMENTS}),
            "traceloop.entity.output": "sunny",
        },
    ),
    "vercel": (
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.id": "m",
            "ai.prompt.messages": J(
                [ASKED[0], {"role": "user", "content": [{"type": "text", "text": "Weather?"}]}]
            ),
            "ai.response.toolCalls": J([{"toolCallId": "c1", "toolName": "weather", "input": J(ARGUMENTS)}]),
            "ai.usage.inputTokens": 1000,
            "ai.usage.outputTokens": 7,
            "ai.usage.inputTokenDetails.cacheReadTokens": 900,
            "ai.usage.inputTokenDetails.cacheWriteTokens": 90,
        },
        {
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "weather",
            "ai.toolCall.args": J(ARGUMENTS),
            "ai.toolCall.result": '"sunny"',
        },
    ),
    "mlflow": (
        {
            "mlflow.spanType": '"CHAT_MODEL"',
            "mlflow.llm.model": '"m"',
            "mlflow.spanInputs": J({"model": "m", "messages": ASKED}),
            "mlflow.spanOutputs": J({"choices": [{"message": REPLY, "finish_reason": "tool_calls"}]}),
            "mlflow.chat.tokenUsage": J(
                {
                    "input_tokens": 1000,
                    "output_tokens": 7,
                    "total_tokens": 1007,
                    "cache_read_input_tokens": 900,
                    "cache_creation_input_tokens": 90,
                }
            ),
        },
        {"mlflow.spanType": '"TOOL"', "mlflow.spanInputs": J(ARGUMENTS), "mlflow.spanOutputs": '"sunny"'},
    ),
    "langfuse": (
        {
            "langfuse.observation.type": "generation",
            "langfuse.observation.model.name": "m",
            "langfuse.observation.input": J(ASKED),
            "langfuse.observation.output": J(REPLY),
            "langfuse.observation.usage_details": J(
                {"input": 10, "output": 7, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
            ),
        },
        {
            "langfuse.observation.type": "tool",
            "langfuse.observation.input": J(ARGUMENTS),
            "langfuse.observation.output": "sunny",
        },
    ),
    "early pydantic ai": (
        GEN_AI
        | {
            "events": J(
                [message | {"event.name": f"gen_ai.{message['role']}.message"} for message in ASKED]
                + [{"event.name": "gen_ai.choice", "index": 0, "message": REPLY}]
            )
        },
        {"gen_ai.tool.name": "weather", "tool_arguments": J(ARGUMENTS), "tool_response": "sunny"},
    ),
}


def check(run):
    model, tool = run.steps
    assert (model.kind, model.name) == ("llm", "m")
    assert [(m.role, m.text) for m in model.prompt.messages] == [
        ("system", "Be brief."),
        ("user", "Weather?"),
    ]
    assert [(c.id, c.name, c.arguments) for c in model.reply.message.tool_calls] == [
        ("c1", "weather", ARGUMENTS)
    ]
    assert model.usage == Usage(1000, 7, 900, 90)
    assert (tool.name, tool.input, tool.output) == ("weather", ARGUMENTS, "sunny")
    assert (tool.inferred, tool.requested_by) == (False, 1)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_gives_the_same_steps(read, problems, dialect):
    model, tool = DIALECTS[dialect]
    [run] = read(traces(span(1, at=(1, 9)), span(2, 1, model), span(3, 1, tool, name="weather")))
    check(run)
    assert not problems


@pytest.mark.parametrize("logs_first", [True, False])
def test_messages_that_are_logged_apart_join_their_span(read, logs_first):
    spans = traces(span(1, at=(1, 9)), span(2, 1, GEN_AI), span(3, 1, GEN_AI_TOOL))
    records = logs(
        log("gen_ai.system.message", 2, 2, {"content": "Be brief."}),
        log("gen_ai.user.message", 2, 2, {"content": "Weather?"}),
        log("gen_ai.choice", 2, 2.4, {"finish_reason": "tool_calls", "message": {"tool_calls": [CALL]}}),
        log("app.started", 2, 2, "noise"),
    )
    check(*read(*((records, records, spans) if logs_first else (spans, records))))


def test_a_details_event_can_be_the_only_carrier_of_messages(read):
    details = log("gen_ai.client.inference.operation.details", 2, 2.4, None, DIALECTS["gen_ai structured"][0])
    check(*read(traces(span(1, at=(1, 9)), span(2, 1, GEN_AI), span(3, 1, GEN_AI_TOOL)), logs(details)))


def test_an_evaluation_event_is_a_score(read):
    fields = {"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": 0.5}
    [run] = read(traces(span(1, None, GEN_AI)), logs(log("gen_ai.evaluation.result", 1, 60, None, fields)))
    assert [(score.name, score.value) for score in run.scores] == [("helpful", 0.5)]
    assert run.duration_ms == 500


def test_unknown_attributes_are_kept_and_dropped_ones_are_counted(read):
    [run] = read(traces(span(1, None, GEN_AI | {"shop.tier": ["gold"]}, droppedAttributesCount=12)))
    assert run.steps[0].attrs["attributes"] == {"shop.tier": ["gold"]}
    assert run.steps[0].attrs["dropped_attributes"] == run.attrs["dropped_attributes"] == 12


def test_the_whole_request_makes_up_for_dropped_attributes(read):
    whole = {"input.value": J({"messages": [*ASKED, {"role": "user", "content": "Now!"}]})}
    [run] = read(traces(span(1, None, DIALECTS["openinference"][0] | whole, droppedAttributesCount=2)))
    assert run.steps[0].prompt.messages[-1].text == "Now!"


def test_a_failure_keeps_its_type_message_and_traceback(read):
    raised = {"exception.type": "httpx.ReadTimeout", "exception.message": "slow", "exception.stacktrace": "…"}
    failure = {"status": {"code": 2}, "events": [{"name": "exception", "attributes": pairs(raised)}]}
    [run] = read(traces(span(1, **failure, at=(1, 9)), span(2, 1, GEN_AI_TOOL, **failure)))
    [step] = run.steps
    assert (step.status, step.error.type, step.error.message) == ("timeout", "ReadTimeout", "slow")
    assert (step.error.traceback, run.status, run.error.message) == ("…", "failed", "slow")


def test_a_pending_span_is_no_call_and_a_log_is_a_note(read):
    pending = span(2, 1, GEN_AI | {"logfire.span_type": "pending_span"})
    [run] = read(traces(span(1, None, GEN_AI), pending, span(3, 1, {"logfire.span_type": "log"}, name="hi")))
    assert (len(run.steps), run.spans, [note.attrs["name"] for note in run.notes]) == (1, [], ["hi"])


def test_outside_data_is_never_read_as_our_notation(read):
    [run] = read(traces(span(1, None, GEN_AI_TOOL | {"gen_ai.tool.call.result": J({"$bt": "pairs"})})))
    assert list(run.steps[0].output.values()) == ["pairs"]


def test_a_retrievers_documents_are_its_output(read):
    found = {f"retrieval.documents.{n}.document.content": f"page {n}" for n in range(11)}
    scored = {"retrieval.documents.0.document.score": 0.5, "openinference.span.kind": "RETRIEVER"}
    [run] = read(traces(span(1, None, found | scored)))
    first, *_, last = run.spans[0].output
    assert (first, last) == ({"content": "page 0", "score": 0.5}, {"content": "page 10"})


def test_openinferences_other_names_for_a_call_a_model_and_a_cost(read):
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.request.model_name": "m",
        "llm.response.model_name": "m-1",
        "llm.cost.prompt": 0.25,
        "llm.cost.completion": 0.5,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.function_call_name": "weather",
        "llm.output_messages.0.message.function_call_arguments_json": J(ARGUMENTS),
    }
    step = read(traces(span(1, None, attributes)))[0].steps[0]
    assert (step.name, step.reply.model, step.cost_usd) == ("m", "m-1", 0.75)
    assert [(call.name, call.arguments) for call in step.reply.message.tool_calls] == [("weather", ARGUMENTS)]

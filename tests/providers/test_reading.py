"""Each protocol becomes the same messages and the same usage."""

import json

import pytest

from backtrail.capture.frames import fill_in
from backtrail.model.messages import Media, Message, ToolCall, ToolSchema, Usage
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS, protocol_for
from tests.support.model_server import Request, Say
from tests.support.protocols import by_path

PATHS = {
    "openai.chat": "/v1/chat/completions",
    "openai.responses": "/v1/responses",
    "anthropic.messages": "/v1/messages",
    "gemini": "/v1beta/models/m:generateContent",
}
PNG = "data:image/png;base64,+/8="
SCHEMA = {"type": "object"}
CALL = {"name": "weather", "arguments": '{"city": "北京"}'}
REQUESTS = {
    "openai.chat": {
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, {"image_url": {"url": PNG}}]},
            {"role": "assistant", "tool_calls": [{"id": "1", "function": CALL}]},
            {"role": "tool", "tool_call_id": "1", "content": "sunny"},
        ],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "temperature": 0.5,
        "max_completion_tokens": 9,
    },
    "openai.responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Where?"}, {"image_url": PNG}]},
            {"type": "function_call", "call_id": "1", **CALL},
            {"type": "item_reference", "id": "rs_1"},
            {"type": "function_call_output", "call_id": "1", "output": "sunny"},
        ],
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "temperature": 0.5,
        "max_output_tokens": 9,
    },
    "anthropic.messages": {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "+/8="},
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "北京"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "sunny"}]},
        ],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "temperature": 0.5,
        "max_tokens": 9,
    },
    "gemini": {
        "system_instruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {"parts": [{"text": "Where?"}, {"inline_data": {"mime_type": "image/png", "data": "-_8="}}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"id": "1", "name": "weather", "args": {"city": "北京"}}}],
            },
            {"role": "user", "parts": [{"functionResponse": {"id": "1", "response": {"result": "sunny"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "weather", "parameters_json_schema": SCHEMA}]}],
        "generationConfig": {"temperature": 0.5, "maxOutputTokens": 9},
    },
}


def messages_of(protocol, request):
    fields = ((field, request[field]) for field in protocol.message_fields if field in request)
    items = ((field, item) for field, value in fields for item in (value if type(value) is list else [value]))
    return [message for field, item in items for message in protocol.read_messages(field, item)]


def sent(name, say, streamed):
    """The chunks in which the test server sends `say`."""
    path = PATHS[name].replace(":generate", ":streamGenerate") if streamed else PATHS[name]
    body = {"model": "m", "messages": [], "stream": streamed, "stream_options": {"include_usage": True}}
    response = by_path(say, Request(path, {}, body)).body
    return response if streamed else [json.dumps(response).encode()]


def read(name, chunks):
    response = WireResponse(200, [], [])
    fill_in(response, chunks, [0.0] * len(chunks), from_model=True)
    return PROTOCOLS[name].read_reply(PROTOCOLS[name].body_of(response))


@pytest.mark.parametrize("name", PATHS)
class TestEachProtocol:
    def test_a_request_becomes_the_same_messages_tools_and_settings(self, name):
        protocol, request = protocol_for("POST", PATHS[name]), REQUESTS[name]
        assert messages_of(protocol, request) == [
            Message("system", "Be brief."),
            Message("user", "Where?", media=[Media("image", PNG)]),
            Message("assistant", tool_calls=[ToolCall("weather", {"city": "北京"}, "1")]),
            Message("tool", "sunny", tool_call_id="1"),
        ]
        assert protocol.read_tools(request["tools"][0]) == [ToolSchema("weather", "", SCHEMA)]
        assert protocol.read_params(request).items() >= {"temperature": 0.5, "max_tokens": 9}.items()

    @pytest.mark.parametrize("streamed", [False, True])
    def test_a_reply_is_the_same_streamed_or_not(self, name, streamed):
        calls = [("weather", {"city": "北京"}), ("clock", {})]
        reply = read(name, sent(name, Say("Let me look. 请稍等", calls), streamed))
        assert (reply.message.text, reply.model, reply.finish_reason) == (
            "Let me look. 请稍等",
            "m",
            "tool_calls",
        )
        assert [(call.name, call.arguments) for call in reply.message.tool_calls] == calls
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (20, 5)

    def test_a_stream_cut_anywhere_gives_the_text_so_far_and_no_count_of_output(self, name):
        chunks = sent(name, Say("one two three four"), streamed=True)
        replies = [read(name, chunks[:length]) for length in range(1, len(chunks))]
        unfinished = [reply for reply in replies if reply.finish_reason is None]
        assert all("one two three four".startswith(reply.message.text) for reply in replies)
        assert "one two " in [reply.message.text for reply in unfinished]
        assert {reply.usage.output_tokens for reply in unfinished} == {None}


@pytest.mark.parametrize(
    ("name", "body"),
    [
        (
            "openai.chat",
            {
                "choices": [{"message": {"content": "Yes.", "reasoning_content": "Hm."}}],
                "usage": {
                    "prompt_tokens": 1000,
                    "prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 90},
                    "completion_tokens": 50,
                    "completion_tokens_details": {"reasoning_tokens": 40},
                },
            },
        ),
        (
            "openai.responses",
            {
                "output": [
                    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
                    {
                        "type": "message",
                        "role": "assistant",
                        "content": [{"type": "output_text", "text": "Yes."}],
                    },
                ],
                "usage": {
                    "input_tokens": 1000,
                    "input_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 90},
                    "output_tokens": 50,
                    "output_tokens_details": {"reasoning_tokens": 40},
                },
            },
        ),
        (
            "anthropic.messages",
            {
                "content": [{"type": "thinking", "thinking": "Hm."}, {"text": "Yes"}, {"text": "."}],
                "usage": {
                    "input_tokens": 4,
                    "cache_read_input_tokens": 900,
                    "cache_creation_input_tokens": 90,
                    "output_tokens": 45,
                    "output_tokens_details": {"thinking_tokens": 40},
                    "iterations": [
                        {"type": "compaction", "input_tokens": 6, "output_tokens": 5},
                        {"type": "message", "input_tokens": 4, "output_tokens": 45},
                    ],
                },
            },
        ),
        (
            "gemini",
            {
                "candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": "Yes."}]}}],
                "usageMetadata": {
                    "promptTokenCount": 990,
                    "toolUsePromptTokenCount": 10,
                    "cachedContentTokenCount": 900,
                    "candidatesTokenCount": 10,
                    "thoughtsTokenCount": 40,
                },
            },
        ),
    ],
)
def test_cached_and_reasoning_tokens_are_inside_the_totals_once(name, body):
    reply = PROTOCOLS[name].read_reply(body)
    assert reply.usage == Usage(1000, 50, 900, None if name == "gemini" else 90, 40)
    assert reply.message == Message("assistant", "Yes.", "Hm.")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai.responses", {"status": "completed", "output": [{"type": "web_search_call", "action": {}}]}),
        (
            "anthropic.messages",
            {"stop_reason": "end_turn", "content": [{"type": "server_tool_use", "name": "x"}]},
        ),
        (
            "gemini",
            {"candidates": [{"finishReason": "STOP", "content": {"parts": [{"executableCode": {}}]}}]},
        ),
    ],
)
def test_a_tool_that_the_provider_runs_is_marked(name, body):
    reply = PROTOCOLS[name].read_reply(body)
    assert ([call.hosted for call in reply.message.tool_calls], reply.finish_reason) == ([True], "stop")


@pytest.mark.parametrize("kind", ["shell_call", "computer_call", "apply_patch_call", "custom_tool_call"])
def test_a_built_in_tool_that_the_program_runs_is_not(kind):
    reply = PROTOCOLS["openai.responses"].read_reply({"output": [{"type": kind, "call_id": "1"}]})
    assert [call.hosted for call in reply.message.tool_calls] == [False]


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("openai.chat", {"error": {"message": "overloaded"}}),
        ("openai.responses", {"type": "error", "message": "overloaded"}),
        ("openai.responses", {"type": "response.failed", "response": {"error": {"message": "overloaded"}}}),
        ("anthropic.messages", {"type": "error", "error": {"message": "overloaded"}}),
        ("gemini", {"error": {"code": 503, "message": "overloaded"}}),
    ],
)
def test_an_error_can_follow_the_start_of_a_stream(name, event):
    chunks = [
        *sent(name, Say("one two three four five"), streamed=True)[:4],
        b"data: %s\n\n" % json.dumps(event).encode(),
    ]
    reply = read(name, chunks)
    assert (reply.error, reply.message.text[:4]) == ("overloaded", "one ")


@pytest.mark.parametrize(
    ("path", "name", "model"),
    [
        ("/openai/deployments/prod/chat/completions", "openai.chat", "prod"),
        ("/compatible-mode/v1/chat/completions", "openai.chat", None),
        ("/openai/v1/responses", "openai.responses", None),
        ("/openai/deployments/ada/embeddings", "openai.embeddings", "ada"),
        (
            "/v1/projects/p/publishers/anthropic/models/claude@1:streamRawPredict",
            "anthropic.messages",
            "claude@1",
        ),
        ("/v1/projects/p/publishers/google/models/gemini-3:streamGenerateContent", "gemini", "gemini-3"),
        ("/v1beta/models/embed-1:batchEmbedContents", "gemini.embeddings", "embed-1"),
        ("/v1/messages/count_tokens", None, None),
        ("/v1/projects/p/publishers/anthropic/models/count-tokens:rawPredict", None, None),
        ("/v1/responses/resp_1/cancel", None, None),
    ],
)
def test_a_path_tells_the_protocol_and_perhaps_the_model(path, name, model):
    protocol = protocol_for("POST", path)
    assert (protocol and protocol.name, protocol and protocol.model_in(path)) == (name, model)

"""What hosts other than the three large ones send."""

import json

import pytest

from backtrail.capture.frames import fill_in
from backtrail.model.messages import Message, Reply, ToolCall, Usage
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS, protocol_for
from tests.support.model_server import sse

COUNTS = {"prompt_tokens": 1000, "completion_tokens": 50}
CACHED = COUNTS | {"prompt_tokens_details": {"cached_tokens": 900}}
QWEN = "/api/v1/services/aigc/text-generation/generation"
QWEN_COUNTS = {"input_tokens": 1000, "output_tokens": 50, "prompt_tokens_details": {"cached_tokens": 900}}


def chat(thinking, ending=None, choice=None):
    deltas = [
        thinking("嗯"),
        thinking("。"),
        {"role": "", "content": "晴"},
        {"content": "天", "tool_calls": None},
    ]
    last = {"choices": [{"delta": {}, "finish_reason": "stop", **(choice or {})}], **(ending or {})}
    return sse(*({"choices": [{"delta": delta}], "usage": None} for delta in deltas), last, "[DONE]")


def field(name):
    return lambda text: {"role": "assistant", name: text, "content": None}


def qwen(*messages):
    reasons = ["null"] * (len(messages) - 1) + ["stop"]
    outputs = (
        {"choices": [{"message": m, "finish_reason": r}]} for m, r in zip(messages, reasons, strict=True)
    )
    events = (json.dumps({"output": output, "usage": QWEN_COUNTS}) for output in outputs)
    return [f"id:1\nevent:result\n:HTTP_STATUS/200\ndata:{event}\n\n".encode() for event in events]


def read(path, chunks, content_type="text/event-stream"):
    protocol, response = protocol_for("POST", path), WireResponse(200, [("content-type", content_type)], [])
    fill_in(response, chunks, [0.0] * len(chunks), from_model=True)
    return protocol.read_reply(protocol.body_of(response))


def plain(path, body):
    return read(path, [json.dumps(body).encode()], "application/json")


THOUGHT = field("reasoning_content")
STREAMS = {
    "DeepSeek": ("/chat/completions", chat(THOUGHT, {"usage": COUNTS | {"prompt_cache_hit_tokens": 900}})),
    "GLM": ("/api/paas/v4/chat/completions", chat(THOUGHT, {"usage": CACHED})),
    "Doubao": ("/api/v3/chat/completions", chat(THOUGHT, {"usage": CACHED})),
    "Kimi": ("/v1/chat/completions", chat(THOUGHT, choice={"usage": COUNTS | {"cached_tokens": 900}})),
    "vLLM": ("/v1/chat/completions", chat(field("reasoning"), {"usage": CACHED})),
    "MiniMax": (
        "/v1/text/chatcompletion_v2",
        chat(
            lambda text: {"reasoning_details": [{"text": text}]},
            {"usage": CACHED, "base_resp": {"status_code": 0}},
        ),
    ),
    "DashScope": (QWEN, qwen(THOUGHT("嗯"), THOUGHT("。"), {"content": [{"text": "晴"}]}, {"content": "天"})),
    "DashScope without increments": (QWEN, qwen({"content": "晴"}, THOUGHT("嗯。") | {"content": "晴天"})),
}


@pytest.mark.parametrize("host", STREAMS)
def test_reasoning_and_cached_tokens_are_read_wherever_a_host_puts_them(host):
    reply = read(*STREAMS[host])
    assert (reply.message, reply.finish_reason) == (Message("assistant", "晴天", "嗯。"), "stop")
    assert (reply.usage, reply.error) == (Usage(1000, 50, 900), None)


def test_ollama_streams_lines():
    call = {"function": {"name": "weather", "arguments": {"city": "北京"}}}
    lines = [
        {"message": said, "done": False}
        for said in ({"thinking": "嗯"}, {"content": "查"}, {"tool_calls": [call]})
    ]
    lines.append(
        {"model": "qwen3", "done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 3}
    )
    reply = read("/api/chat", [f"{json.dumps(line)}\n".encode() for line in lines], "application/x-ndjson")
    said = Message("assistant", "查", "嗯", [ToolCall("weather", {"city": "北京"})])
    assert reply == Reply(said, "qwen3", "tool_calls", Usage(9, 3))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (
            "/v1/text/chatcompletion_v2",
            {"choices": None, "base_resp": {"status_code": 1008, "status_msg": "No."}},
        ),
        ("/model/amazon.nova-lite-v1:0/converse", {"message": "No."}),
        (QWEN, {"code": "Throttling", "message": "No.", "request_id": "1"}),
        ("/api/chat", {"error": "No."}),
    ],
)
def test_an_error_is_found_in_each_hosts_form(path, body):
    assert plain(path, body).error == read(path, sse(body)).error == "No."


def test_a_message_of_success_beside_the_choices_is_no_error():
    assert plain("/v1/chat/completions", {"code": 0, "message": "Success", "choices": []}).error is None


@pytest.mark.parametrize(
    ("path", "body", "usage"),
    [
        (
            "/v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict",
            {"predictions": [{"embeddings": {"statistics": {"token_count": 4.0}}}] * 2},
            Usage(8, 0),
        ),
        (
            "/v1/projects/p/locations/l/publishers/google/models/imagen-4:predict",
            {"predictions": [{}]},
            Usage(),
        ),
        (
            "/model/meta.llama3-8b-instruct-v1:0/invoke",
            {"prompt_token_count": 7, "generation_token_count": 2},
            Usage(7, 2),
        ),
        (
            "/model/amazon.titan-embed-text-v2:0/invoke",
            {"embedding": [], "inputTextTokenCount": 7},
            Usage(7, 0),
        ),
        ("/model/amazon.titan-text-lite-v1/invoke", {"inputTextTokenCount": 7}, Usage()),
        ("/v1/completions", {"usage": COUNTS}, Usage(1000, 50)),
        ("/api/embed", {"embeddings": [], "prompt_eval_count": 7}, Usage(7, 0)),
    ],
)
def test_a_protocol_that_is_not_read_gives_its_whole_usage_or_none(path, body, usage):
    assert plain(path, body).usage == usage


@pytest.mark.parametrize("name", ["ollama.chat", "dashscope", "bedrock.converse", "gemini.interactions"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_that_is_written_reads_back(name, streamed):
    protocol, said = (
        PROTOCOLS[name],
        Message("assistant", "查", tool_calls=[ToolCall("weather", {"city": "北京"})]),
    )
    reply = protocol.read_reply(
        protocol.body_of(protocol.render(Reply(said, usage=Usage(9, 3)), streamed=streamed))
    )
    reply.message.tool_calls[0].id = None
    assert (reply.message, reply.finish_reason, reply.usage) == (said, "tool_calls", Usage(9, 3))


@pytest.mark.parametrize(("name", "field"), [("ollama.chat", "messages"), ("dashscope", "input")])
def test_a_fork_edits_a_request(name, field):
    messages = [{"role": "system", "content": "Old."}, {"role": "user", "content": "Hi"}]
    protocol, request = (
        PROTOCOLS[name],
        {"model": "m", field: messages if field == "messages" else {"messages": messages}},
    )
    edited = json.loads(protocol.edit_request(json.dumps(request).encode(), system="New.", model="n", seed=1))
    first = edited[field][0] if field == "messages" else edited[field]
    assert protocol.read_messages(field, first)[0] == Message("system", "New.")
    assert protocol.read_params(edited).items() >= {"model": "n", "seed": 1}.items()

"""However a provider streams a text, a secret in it is never written, in one piece or in several."""

import re

import pytest

from backtrail.model.messages import ToolCall
from backtrail.providers import PROTOCOLS
from tests.support.model_server import Request, Response, Say, sse
from tests.support.protocols import by_path, events, pieces

SECRET = "sk-proj-" + "Zq7Xw2Vk9Jm4Hp6Rt8Yb3Nc5" * 2
PIECES = pieces(f"use {SECRET} now", 7)
CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/m:streamGenerateContent"
ASKED = {"model": "m", "stream": True, "messages": []}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}


def chat(delta):
    chunks = [{"choices": [{"delta": delta(piece)}]} for piece in PIECES]
    return CHAT, sse(*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}]})


def responses(kind, status="completed"):
    deltas = [{"type": f"response.{kind}.delta", "output_index": 1, "delta": piece} for piece in PIECES]
    ending = {"type": f"response.{status}", "response": {"status": status, "output": [SAID]}}
    return RESPONSES, events(*deltas, ending)


def anthropic(kind, field):
    deltas = [{"type": "content_block_delta", "index": 0, "delta": {"type": kind, field: p}} for p in PIECES]
    return ANTHROPIC, events(*deltas, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}})


def gemini(parts):
    chunks = [{"candidates": [{"content": {"parts": parts(piece)}}]} for piece in PIECES]
    return GEMINI, sse(*chunks, {"candidates": [{"finishReason": "STOP"}]})


STREAMS = {
    f"{path} {part}": (path, by_path(say, Request(path, {}, ASKED)).body)
    for path in (RESPONSES, ANTHROPIC, GEMINI)
    for part, say in {"text": Say(f"use {SECRET}"), "call": Say(calls=[("f", {"a": SECRET})])}.items()
} | {
    "chat reasoning details": chat(lambda piece: {"reasoning_details": [{"text": piece}]}),
    "chat content in parts": chat(lambda piece: {"content": [{"type": "text", "text": piece}]}),
    "chat custom tool": chat(lambda piece: {"tool_calls": [{"index": 0, "custom": {"input": piece}}]}),
    "chat that was cut off": (CHAT, chat(lambda piece: {"content": piece})[1][:-1]),
    "a protocol that is not read": ("/v1/completions", sse(*({"choices": [{"text": p}]} for p in PIECES))),
    "a stream of another protocol": (CHAT, sse(*({"answer": piece} for piece in PIECES))),
    "responses reasoning left out of the ending": responses("reasoning_text"),
    "responses transcript": responses("audio.transcript"),
    "responses call that was cut off": responses("function_call_arguments", "incomplete"),
    "anthropic thinking": anthropic("thinking_delta", "thinking"),
    "anthropic unknown delta": anthropic("note_delta", "note"),
    "gemini thought": gemini(lambda piece: [{"text": piece, "thought": True}]),
    "gemini text between other parts": gemini(lambda piece: [{"text": piece}, {"thoughtSignature": "AA=="}]),
    "gemini partial arguments": gemini(
        lambda piece: [{"functionCall": {"name": "f", "partialArgs": [{"stringValue": piece}]}}]
    ),
}
PROGRAM = """
    import os, httpx2
    with httpx2.Client(base_url=os.environ["SERVER_URL"]) as client:
        for path in {paths}:
            client.post(path, json={asked})
"""


def test_a_secret_that_is_split_over_frames_is_redacted(project, server):
    server.script(*(Response(body) for _, body in STREAMS.values()))
    project.record(PROGRAM.format(paths=[path for path, _ in STREAMS.values()], asked=ASKED))
    fragment = re.compile("|".join(SECRET[start : start + 4] for start in range(8, 32)))
    steps = zip(STREAMS, project.load().llm_steps, strict=True)
    assert [name for name, step in steps if fragment.search(bytes(step.attempts[0].end.body).decode())] == []


@pytest.mark.parametrize("place", [{}, {"index": 0}], ids=["no index", "one index"])
def test_parallel_calls_are_told_apart_by_their_ids(place):
    parts = [
        place | part
        for name in "ab"
        for part in ({"id": name, "function": {"name": name}}, {"function": {"arguments": '{"n": 1}'}})
    ]
    protocol = PROTOCOLS["openai.chat"]
    stream = sse(*({"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts))
    body = protocol.parse_body(b"".join(stream), streamed=True)
    assert protocol.read_reply(body).message.tool_calls == [ToolCall(name, {"n": 1}, name) for name in "ab"]

"""A value split over the frames of a stream."""

import json
import random
from itertools import pairwise

import pytest

from backtrail.jsontext import dumps
from backtrail.model.wire import Frame
from tests.redact import samples


def sse(payload, event=""):
    return f"{event and f'event: {event}' + chr(10)}data: {json.dumps(payload)}\n\n"


def tool_delta(piece, index=0):
    return {
        "id": "c1",
        "choices": [{"delta": {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}}],
    }


# By name: the frame that carries a piece, and the way back to the piece.
PROTOCOLS = {
    "chat": (
        lambda piece: sse({"id": "c1", "choices": [{"index": 0, "delta": {"content": piece}}]}),
        lambda payload: payload["choices"][0]["delta"]["content"],
    ),
    "chat tool": (
        lambda piece: sse(tool_delta(piece)),
        lambda payload: payload["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"],
    ),
    "responses": (
        lambda piece: sse({"type": "response.output_text.delta", "item_id": "m", "delta": piece}, "delta"),
        lambda payload: payload["delta"],
    ),
    "anthropic tool": (
        lambda piece: sse(
            {"index": 1, "delta": {"type": "input_json_delta", "partial_json": piece}}, "delta"
        ),
        lambda payload: payload["delta"]["partial_json"],
    ),
    "gemini": (
        lambda piece: sse({"candidates": [{"content": {"parts": [{"text": piece}]}}]}).replace("\n", "\r\n"),
        lambda payload: payload["candidates"][0]["content"]["parts"][0]["text"],
    ),
    "ndjson": (
        lambda piece: json.dumps({"model": "m", "message": {"content": piece}}) + "\n",
        lambda payload: payload["message"]["content"],
    ),
}


def cut(rng, text):
    places = sorted(rng.sample(range(1, len(text)), min(len(text) - 1, rng.randint(1, 25))))
    return [text[start:end] for start, end in pairwise([0, *places, len(text)])]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_chunks_join_to_the_redacted_whole(redactor, protocol):
    rng, (frame_of, piece_of) = random.Random(protocol), PROTOCOLS[protocol]
    for name in [*samples.CASES] * 8:
        _, text = samples.sample(rng, name)
        text = json.dumps({"note": text}) if "tool" in protocol else text
        frames = [Frame(ms, frame_of(piece)) for ms, piece in enumerate(cut(rng, text))]

        redacted = redactor.stream(frames, rng.choice([b"", dumps(text)]))

        pieces = [piece_of(frame.payload()) for frame in redacted]
        [stand_in] = redactor.replacements(dumps(text))
        assert "".join(pieces) == redactor.text(text)
        assert sum(stand_in in piece for piece in pieces) == 1
        assert [(f.ms, f.text[:6], f.text[-2:]) for f in redacted] == [
            (f.ms, f.text[:6], f.text[-2:]) for f in frames
        ]


def test_interleaved_tool_calls_are_joined_apart(redactor):
    key = samples.api_key(random.Random(0))
    deltas = [(key[:9], 0), ("one, ", 1), (key[9:], 0), ("two", 1)]
    frames = [*(Frame(0, sse(tool_delta(*delta))) for delta in deltas), Frame(0, "data: [DONE]\n\n")]
    redacted = redactor.stream(frames, b"")
    pieces = [PROTOCOLS["chat tool"][1](frame.payload()) for frame in redacted[:-1]]
    assert pieces == [redactor.text(key), "one, ", "", "two"]
    assert redacted[-1] == frames[-1]


def test_events_of_plain_text(redactor):
    frames = [Frame(0, f"data: {piece}\n\n") for piece in ("call 138", "1234", "5678 now")]
    texts = [frame.text for frame in redactor.stream(frames, b"")]
    assert texts == [f"data: {redactor.text('call 13812345678')}\n\n", "data: \n\n", "data:  now\n\n"]

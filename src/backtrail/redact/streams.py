"""Redacts values that a stream delivers in pieces, whatever its protocol.

The strings at one place in successive frames form a channel. Each channel is joined and scanned; a stand-in
goes whole into the frame where its value began, and the rest of the value is cut from the frames after.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from backtrail.jsontext import dumps, loads
from backtrail.model.wire import Frame

Edit = tuple[int, int, bytes]

_POSITIONS = (
    "index",
    "output_index",
    "content_index",
    "summary_index",
    "item_id",
    "contentBlockIndex",
    "type",
)
_LABELS = frozenset({"id", "model", "object", "type", "role", "created_at", "obfuscation", "signature"})
_SSE_FIELDS = ("data:", "event:", "id:", "retry:", ":")


class _Piece(NamedTuple):
    frame: int
    holder: Any
    key: str | int


def redact_frames(frames: list[Frame], edits_of: Callable[[bytes], list[Edit]]) -> list[Frame]:
    parsed = [frame.payload() for frame in frames]
    is_json = [isinstance(payload, dict | list | str) for payload in parsed]
    payloads = [parsed[n] if is_json[n] else _data_of(frame.text) for n, frame in enumerate(frames)]
    redacted = list(frames)
    for number in redact_payloads(payloads, edits_of):
        data = dumps(payloads[number]).decode() if is_json[number] else payloads[number]
        redacted[number] = Frame(frames[number].ms, _with_data(frames[number].text, data))
    return redacted


def redact_payloads(payloads: list[Any], edits_of: Callable[[bytes], list[Edit]]) -> set[int]:
    """Rewrite them in place, and answer which changed."""
    channels: dict[tuple[Any, ...], list[_Piece]] = defaultdict(list)
    for number in range(len(payloads)):
        for channel, holder, key in _strings(payloads, number):
            channels[channel].append(_Piece(number, holder, key))
    return {number for pieces in channels.values() if len(pieces) > 1 for number in _redact(pieces, edits_of)}


def _strings(payloads: list[Any], number: int) -> Iterator[tuple[tuple[Any, ...], Any, str | int]]:
    """Each string of one payload, in order: its channel, its container and its key there."""
    pending: list[tuple[tuple[Any, ...], Any, Any]] = [((), payloads, number)]
    while pending:
        channel, holder, key = pending.pop()
        value = holder[key]
        if isinstance(value, str):
            yield channel, holder, key
        elif isinstance(value, list):
            pending += [(channel, value, index) for index in reversed(range(len(value)))]
        elif isinstance(value, dict):
            # Parallel choices and tool calls interleave, and are told apart by their positions.
            positions, names = _layout(tuple(value))
            place = hash((channel, str([(name, value[name]) for name in positions if value[name]])))
            pending += [((place, name), value, name) for name in names]


@lru_cache(maxsize=256)
def _layout(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Of an object's keys, those that say where it belongs, and those that may hold content."""
    content = [name for name in names if name not in _LABELS and not name.endswith(("_id", "Id"))]
    return [name for name in _POSITIONS if name in names], content


def _redact(pieces: list[_Piece], edits_of: Callable[[bytes], list[Edit]]) -> Iterator[int]:
    """Rewrite the pieces of one channel in place, and yield the frames that changed."""
    escaped = [dumps(piece.holder[piece.key])[1:-1] for piece in pieces]
    joined = b'"%s"' % b"".join(escaped)
    edits = edits_of(joined)[::-1]
    end = done = 1
    for piece, text in zip(pieces, escaped, strict=True):
        end, parts = end + len(text), []
        while edits and edits[-1][0] < end:
            start, stop, stand_in = edits.pop()
            parts += [joined[done:start], stand_in]
            done = stop
        rewritten = b"".join([*parts, joined[done:end]])
        done = max(done, end)
        if rewritten != text:
            piece.holder[piece.key] = loads(b'"%s"' % rewritten)
            yield piece.frame


def _data_of(text: str) -> str:
    if not text.startswith(_SSE_FIELDS):
        return text
    lines = (line.removesuffix("\r") for line in text.split("\n"))
    return "\n".join(line[5:].removeprefix(" ") for line in lines if line.startswith("data:"))


def _with_data(text: str, data: str) -> str:
    """The frame `text`, carrying `data` in place of its own."""
    body = text.rstrip("\r\n")
    if not text.startswith(_SSE_FIELDS):
        return data if data.endswith("\n") else data + text[len(body) :]
    fields = [line for line in body.split("\n") if not line.startswith("data:")]
    return "\n".join([*fields, *(f"data: {line}" for line in data.split("\n"))]) + text[len(body) :]

"""Cuts a body into frames where its events end, not where the network happened to cut it."""

import binascii
import re
from collections.abc import Iterable
from typing import NamedTuple

from backtrail.model.wire import Frame, WireResponse

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_LINE_END = re.compile(rb"(?<=\n)")
# Escapes of characters past ASCII. An escaped backslash is consumed first, so that it starts none.
_ESCAPES = re.compile(r"\\\\|((?:\\u(?!00[0-7])[0-9a-fA-F]{4})+)")


class Chunk(NamedTuple):
    ms: float
    data: bytes


def to_frames(response: WireResponse, chunks: Iterable[Chunk]) -> WireResponse:
    """Fill in the body of `response`."""
    content_type = response.header("content-type") or ""
    if response.streamed:
        boundary = _EVENT_END if content_type.startswith("text/event-stream") else _LINE_END
        parts = _split(chunks, boundary)
        response.frames = [
            Frame(round(ms, 1), _as_typed(data.decode(errors="replace"))) for ms, data in parts
        ]
    elif chunks := list(chunks):
        data = b"".join(chunk.data for chunk in chunks)
        try:
            text = _as_typed(data.decode()) if "json" in content_type else data.decode()
        except UnicodeDecodeError:
            text, response.binary = binascii.b2a_base64(data, newline=False).decode(), True
        response.frames = [Frame(round(chunks[-1].ms, 1), text)]
    return response


def _split(chunks: Iterable[Chunk], boundary: re.Pattern[bytes]) -> Iterable[tuple[float, bytes]]:
    pending: list[bytes] = []
    ms = 0.0
    for ms, data in chunks:
        pending.append(data)
        if b"\n" in data:
            *whole, rest = boundary.split(b"".join(pending))
            yield from ((ms, part) for part in whole)
            pending = [rest]
    if rest := b"".join(pending):
        yield ms, rest


def _as_typed(json_text: str) -> str:
    """The same JSON, with Chinese and other scripts as characters rather than escapes."""
    return _ESCAPES.sub(_unescape, json_text) if "\\u" in json_text else json_text


def _unescape(hit: re.Match[str]) -> str:
    try:
        return bytes.fromhex(hit[1].replace("\\u", "")).decode("utf-16-be") if hit[1] else hit[0]
    except UnicodeDecodeError:
        return hit[0]

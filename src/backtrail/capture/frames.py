"""Cuts a body into frames where its events end, not where the network happened to cut it."""

import binascii
import re
from collections.abc import Iterable, Iterator

from backtrail.model.wire import Frame, WireResponse

Chunk = tuple[float, bytes]
"""When some bytes arrived, in milliseconds from the start of the attempt, and the bytes."""

_EVENT_END = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_LINE_TYPES = ("application/x-ndjson", "application/jsonl")
# Escapes of characters past ASCII, but for the three that Python takes for line breaks.
# An escaped backslash is consumed first, so that it starts none.
_ESCAPES = re.compile(r"\\\\|((?:\\u(?!00[0-7]|0085|202[89])[0-9a-fA-F]{4})+)")


def fill_in(response: WireResponse, chunks: list[Chunk], *, from_model: bool) -> None:
    """Give `response` its body."""
    if not chunks:
        return
    content_type = (response.header("content-type") or "").lower()
    # Some compatible hosts send their events as plain text, and SDKs do not mind.
    events = content_type.startswith("text/event-stream") or (
        from_model and chunks[0][1].startswith((b"data:", b"event:"))
    )
    response.streamed = events or content_type.startswith(_LINE_TYPES)
    try:
        if response.streamed:
            response.frames = list(_split(chunks, _EVENT_END if events else _LINE_END))
        else:
            response.frames = [Frame(chunks[-1][0], b"".join(data for _, data in chunks).decode())]
    except UnicodeDecodeError:
        encoded = binascii.b2a_base64(b"".join(data for _, data in chunks), newline=False).decode()
        response.frames, response.binary, response.streamed = [Frame(chunks[-1][0], encoded)], True, False
    if from_model or "json" in content_type:
        for frame in response.frames:
            if "\\u" in frame.text:
                # The same JSON, with Chinese and other scripts as characters rather than escapes.
                frame.text = _ESCAPES.sub(_unescape, frame.text)


def _split(chunks: Iterable[Chunk], boundary: re.Pattern[bytes]) -> Iterator[Frame]:
    pending = bytearray()
    ms = 0.0
    for ms, data in chunks:
        # A boundary may have begun in the chunk before.
        start, searched = 0, max(len(pending) - 2, 0)
        pending += data
        while found := boundary.search(pending, searched):
            searched = found.end()
            yield Frame(ms, pending[start:searched].decode())
            start = searched
        del pending[:start]
    if pending:
        # A stream that was left early may end in the middle of a character.
        yield Frame(ms, pending.decode(errors="ignore"))


def _unescape(hit: re.Match[str]) -> str:
    try:
        return bytes.fromhex(hit[1].replace("\\u", "")).decode("utf-16-be") if hit[1] else hit[0]
    except UnicodeDecodeError:
        return hit[0]

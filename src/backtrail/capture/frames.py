"""Cuts a body into frames where its events end, not where the network happened to cut it.

A stream has hundreds of events, so the work is done on the whole body at once. UTF-8 never uses the bytes
FE and FF, which can therefore mark places in it.
"""

import binascii
import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, repeat

from backtrail.jsontext import loads
from backtrail.model.wire import Frame, WireResponse

_CUT, _BACKSLASH = b"\xff", b"\xfe"
_LINE_TYPES = ("application/x-ndjson", "application/jsonl")
# Escapes of whole characters past ASCII, but for the three that Python takes for line breaks.
_CODE = rb"(?i:(?!00[0-7]|0085|202[89]|d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2})"
_ESCAPES = re.compile(rb"(\\u%s(?:\\u%s)*)" % (_CODE, _CODE))


def fill_in(
    response: WireResponse, chunks: Sequence[bytes], times_ms: Sequence[float], *, from_model: bool
) -> None:
    """Give `response` the body that came in `chunks`, each at its time."""
    if not (body := b"".join(chunks)):
        return
    content_type = (response.header("content-type") or "").lower()
    # Some compatible hosts send their events as plain text, and SDKs do not mind.
    is_events = content_type.startswith("text/event-stream") or (
        from_model and body.startswith((b"data:", b"event:"))
    )
    is_stream = is_events or content_type.startswith(_LINE_TYPES)
    # A stream that was left early may end in the middle of a character.
    if (length := _text_length(body, may_be_cut=is_stream)) is None:
        response.frames = [Frame(times_ms[-1], binascii.b2a_base64(body, newline=False).decode())]
        response.binary = True
        return
    if is_stream:
        parts, times_ms = _cut(body[:length], b"\n\n" if is_events else b"\n", chunks, times_ms)
    else:
        parts, times_ms = [body], times_ms[-1:]
    if (from_model or "json" in content_type) and b"\\" in body:
        parts = _as_typed(_CUT.join(parts)).split(_CUT)
    response.frames, response.streamed = list(map(Frame, times_ms, map(bytes.decode, parts))), is_stream


def _text_length(body: bytes, *, may_be_cut: bool) -> int | None:
    """How much of `body` is text, or `None` if it is binary."""
    try:
        if not body.isascii():
            body.decode()
    except UnicodeDecodeError as error:
        return error.start if may_be_cut and error.reason == "unexpected end of data" else None
    return len(body)


def _cut(
    body: bytes, ending: bytes, chunks: Sequence[bytes], times_ms: Sequence[float]
) -> tuple[list[bytes], Sequence[float]]:
    """The events, each with the time of the chunk that completed it."""
    if b"\r" in body and ending == b"\n\n":
        body = body.replace(b"\n\r\n", b"\n\r\n" + _CUT)
    parts = (ending + _CUT).join(body.split(ending)).removesuffix(_CUT).split(_CUT)
    if parts == chunks:
        return parts, times_ms
    last_chunks = map(bisect_left, repeat(list(accumulate(map(len, chunks)))), accumulate(map(len, parts)))
    return parts, [times_ms[index] for index in last_chunks]


def _as_typed(json_text: bytes) -> bytes:
    """The same JSON, with Chinese and other scripts as characters rather than escapes."""
    parts = _ESCAPES.split(_BACKSLASH.join(json_text.split(b"\\\\")))
    if len(parts) > 1:
        parts[1::2] = map(str.encode, loads(b'["%s"]' % b'","'.join(parts[1::2])))
    return b"".join(parts).replace(_BACKSLASH, b"\\\\")

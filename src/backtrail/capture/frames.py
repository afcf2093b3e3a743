"""Cuts a body into frames where its events end, not where the network happened to cut it.

A stream has hundreds of events, so the work is done on the whole body at once. UTF-8 never uses the byte
FF, which can therefore mark places in it.
"""

import binascii
import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, repeat

from backtrail.jsontext import loads
from backtrail.model.wire import Frame, WireResponse
from backtrail.providers.protocol import AWS_EVENTS

_CUT = b"\xff"
_BACKSLASH, _RETURN = b"\\\r"
_LINE_TYPES = ("application/x-ndjson", "application/jsonl")
_TEXT_TYPES = re.compile(r"^text/|json|xml\b|javascript|urlencoded")
# Escapes of whole characters past ASCII, but for the three that Python takes for line breaks.
_CODE = rb"(?i:(?!00[0-7]|0085|202[89]|d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2})"
_ESCAPES = re.compile(rb"(\\u(?<!\\\\u)%s(?:\\u%s)*)" % (_CODE, _CODE))


def fill_in(
    response: WireResponse, chunks: Sequence[bytes], times_ms: Sequence[float], *, from_model: bool
) -> bytes:
    """Give `response` the body that came in `chunks`, each at its time. Returns that body in one piece."""
    if not (body := b"".join(chunks)):
        return body
    content_type = (response.header("content-type") or "").lower()
    if from_model and content_type.startswith(AWS_EVENTS):
        from backtrail.capture import aws_events

        with suppress(ValueError):
            chunks, content_type = aws_events.to_text(chunks), "text/event-stream"
            if not (body := b"".join(chunks)):
                return body
    # Some compatible hosts send their events as plain text, and SDKs do not mind.
    is_events = content_type.startswith("text/event-stream") or (
        from_model and body.startswith((b"data:", b"event:"))
    )
    is_stream = is_events or content_type.startswith(_LINE_TYPES)
    # A stream that was left early may end in the middle of a character.
    text = body if body.isascii() else _text_of(body, may_be_cut=is_stream)
    if text is None and not (is_stream or _TEXT_TYPES.search(content_type)):
        response.frames = [Frame(times_ms[-1], binascii.b2a_base64(body, newline=False).decode())]
        response.binary = True
        return body
    if text is None:
        # In another encoding, such as GBK. As base64 it would keep its secrets from the redactor.
        chunks = [chunk.decode("latin-1").encode() for chunk in chunks]
        text = body = b"".join(chunks)
        response.latin1 = True
    if is_stream:
        text, times_ms = _cut(text, b"\n\n" if is_events else b"\n", chunks, times_ms)
    else:
        times_ms = times_ms[-1:]
    if (from_model or "json" in content_type) and _BACKSLASH in text and not response.latin1:
        text = _as_typed(text)
    response.frames = list(map(Frame, times_ms, map(bytes.decode, text.split(_CUT))))
    response.streamed = is_stream
    return body


def _text_of(body: bytes, *, may_be_cut: bool) -> bytes | None:
    """As much of `body` as is UTF-8, or `None` if it is something else."""
    try:
        body.decode()
    except UnicodeDecodeError as error:
        return body[: error.start] if may_be_cut and error.reason == "unexpected end of data" else None
    return body


def _cut(
    body: bytes, ending: bytes, chunks: Sequence[bytes], times_ms: Sequence[float]
) -> tuple[bytes, Sequence[float]]:
    """`body` with a mark between its events, and for each the time of the chunk that completed it."""
    if _RETURN in body and ending == b"\n\n":
        body = (b"\n\r\n" + _CUT).join(body.split(b"\n\r\n"))
    marked = (ending + _CUT).join(body.split(ending)).removesuffix(_CUT)
    if marked == _CUT.join(chunks):
        return marked, times_ms
    event_ends = accumulate(map(len, marked.split(_CUT)))
    last_chunks = map(bisect_left, repeat(list(accumulate(map(len, chunks)))), event_ends)
    return marked, [times_ms[index] for index in last_chunks]


def _as_typed(json_text: bytes) -> bytes:
    """The same JSON, with Chinese and other scripts as characters rather than escapes."""
    parts = _ESCAPES.split(json_text)
    if len(parts) > 1:
        parts[1::2] = map(str.encode, loads(b'["%s"]' % b'","'.join(parts[1::2])))
    return b"".join(parts)

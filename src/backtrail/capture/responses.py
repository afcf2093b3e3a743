"""The event that ends an HTTP attempt, and the body that a served attempt is given."""

import binascii
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from backtrail import values
from backtrail.jsontext import dumps
from backtrail.model.events import NO_BODY, as_body
from backtrail.model.messages import Message, Reply, ToolCall, Usage
from backtrail.model.wire import WireResponse
from backtrail.providers.protocol import AWS_EVENTS, MALFORMED, Protocol, error_in
from backtrail.record import failures
from backtrail.record.content import Content
from backtrail.record.drivers import wait, wait_async
from backtrail.record.seam import Call, Directive
from backtrail.values.http import is_kept_header

_is_kept = lru_cache(maxsize=512)(is_kept_header)


def kept_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [header for header in headers if _is_kept(header[0])]


class _Gist(msgspec.Struct):
    """As much of a model's reply as the recorder must know. Readers work out the rest."""

    counts: dict[str, Any]
    failed: bool = False
    ended: bool = False
    """A stream has said that it is over."""
    assembled: bytes = b""
    """A stream in one piece, if it spoke the protocol that its path promised."""


def write_response(
    call: Call,
    protocol: Protocol | None,
    response: WireResponse,
    data: bytes,
    attrs: dict[str, Any],
    error: BaseException | None,
) -> None:
    """End the attempt. `data` is the body, and `attrs` says `incomplete` if it was not read to its end."""
    gist = _read_gist(protocol, response, data) if protocol else None
    metrics = gist.counts if gist else {}
    for name, count in metrics.items():
        call.recorder.totals[name] += count
    if protocol and response.streamed:
        metrics |= _first_token(protocol, response)

    if response.status >= 400 or (gist and gist.ended):
        # SDKs close a stream at its last event, without reading on to the end.
        attrs.pop("incomplete", None)
    elif response.streamed and gist and not gist.failed and protocol and protocol.conversational:
        attrs["incomplete"] = True
    if error is not None:
        attrs |= {"status": failures.status_of(error), "error_type": type(error).__name__}
        response.broken_by = values.encode(error)
    elif response.status >= 400:
        attrs |= {"status": "error", "error_type": f"HTTP {response.status}"}
    elif gist and gist.failed:
        attrs |= {"status": "error", "error_type": "APIError"}

    content, body = call.recorder.content, NO_BODY
    attrs["http_status"] = response.status
    if content.mode == "full":
        if response.streamed:
            response.frames = content.redactor.stream(response.frames, gist.assembled if gist else b"")
        attrs["body"], body = "wire", content.keep(dumps(response))
    elif protocol:
        with suppress(*MALFORMED):
            attrs["body"], body = "reply", _abridged(protocol.read_reply(protocol.body_of(response)), content)
    call.finish(attrs, metrics, body)


def served_chunks(response: WireResponse) -> Iterator[bytes]:
    """The body of a response that a director supplied, ending as the recorded one did."""
    yield from _frames(response)
    if isinstance(response.broken_by, Directive):
        wait(response.broken_by)
    _break(response.broken_by)


async def served_chunks_async(response: WireResponse) -> AsyncIterator[bytes]:
    for data in _frames(response):
        yield data
    if isinstance(response.broken_by, Directive):
        await wait_async(response.broken_by)
    _break(response.broken_by)


def _frames(response: WireResponse) -> Iterator[bytes]:
    encoding = "latin-1" if response.latin1 else "utf-8"
    texts = (frame.text.encode(encoding, errors="replace") for frame in response.frames if frame.text)
    if response.streamed and (response.header("content-type") or "").lower().startswith(AWS_EVENTS):
        from backtrail.capture import aws_events

        return map(aws_events.to_message, texts)
    return map(binascii.a2b_base64, texts) if response.binary else texts


def _break(cause: Any) -> None:
    """The cause is a directive where the program gave the body up, and is waited for to do so again."""
    if isinstance(cause, Directive) and cause.instead:
        cause.instead()
    elif cause is not None:
        raise values.restore(cause)


def _read_gist(protocol: Protocol, response: WireResponse, data: bytes) -> _Gist | None:
    """`None` if the body is malformed."""
    try:
        body = protocol.parse_body(data, streamed=response.streamed)
        reply = protocol.parse_reply(body) if response.streamed else None
        counts = msgspec.to_builtins(reply.usage if reply else protocol.read_usage(body))
        if set(map(type, counts.values())) - {int}:
            counts = msgspec.to_builtins(msgspec.convert(counts, Usage, strict=False))
        gist = _Gist(counts, bool(error_in(body)))
        if reply and (reply.finish_reason or reply.message.size):
            gist.ended, gist.assembled = bool(reply.finish_reason), dumps(body)
    except MALFORMED:
        return None
    return gist


def _first_token(protocol: Protocol, response: WireResponse) -> dict[str, float]:
    for frame in response.frames:
        if protocol.token.search(frame.text):
            return {"first_token_ms": frame.ms}
    return {}


def _abridged(reply: Reply, content: Content) -> msgspec.Raw:
    if content.mode == "preview":
        return content.keep(dumps(reply))
    calls = [ToolCall(call.name, {}, call.id, call.hosted) for call in reply.message.tool_calls]
    return as_body(msgspec.structs.replace(reply, message=Message("assistant", tool_calls=calls), error=None))

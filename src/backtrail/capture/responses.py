"""The event that ends an HTTP attempt, and the body that a served attempt is given."""

import binascii
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from backtrail import values
from backtrail.jsontext import dumps
from backtrail.model.events import NO_BODY, as_body
from backtrail.model.messages import Message, Reply, ToolCall
from backtrail.model.wire import WireResponse
from backtrail.providers.protocol import MALFORMED, Protocol
from backtrail.record import failures
from backtrail.record.content import Content
from backtrail.record.drivers import wait, wait_async
from backtrail.record.seam import Call, Directive
from backtrail.values.http import is_kept_header

_is_kept = lru_cache(maxsize=512)(is_kept_header)


def kept_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [header for header in headers if _is_kept(header[0])]


def write_response(
    call: Call,
    protocol: Protocol | None,
    response: WireResponse,
    attrs: dict[str, Any],
    error: BaseException | None,
) -> None:
    """End the attempt. `attrs` says `incomplete` if the body was not read to its end."""
    reply, assembled, metrics = _read(protocol, response) if protocol else (None, b"", {})
    call.recorder.totals.update({name: count for name, count in metrics.items() if name.endswith("_tokens")})
    if response.status >= 400 or (response.streamed and reply and reply.finish_reason):
        # SDKs close a stream at its last event, without reading on to the end.
        attrs.pop("incomplete", None)
    elif response.streamed and reply and not reply.error:
        attrs["incomplete"] = True
    if error is not None:
        attrs |= {"status": failures.status_of(error), "error_type": type(error).__name__}
        response.broken_by = values.encode(error)
    elif response.status >= 400:
        attrs |= {"status": "error", "error_type": f"HTTP {response.status}"}
    elif reply and reply.error:
        attrs |= {"status": "error", "error_type": "APIError"}

    content, attrs = call.recorder.content, {"http_status": response.status, **attrs}
    if content.mode == "full":
        if response.streamed:
            response.frames = content.redactor.stream(response.frames, assembled)
        call.finish(attrs | {"body": "wire"}, metrics, content.keep(dumps(response)))
    elif reply is not None:
        call.finish(attrs | {"body": "reply"}, metrics, _abridged(reply, content))
    else:
        call.finish(attrs, metrics, NO_BODY)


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
    for frame in response.frames:
        if frame.text:
            yield binascii.a2b_base64(frame.text) if response.binary else frame.text.encode()


def _break(cause: Any) -> None:
    """The cause is a directive where the program gave the body up, and is waited for to do so again."""
    if isinstance(cause, Directive) and cause.instead:
        cause.instead()
    elif cause is not None:
        raise values.restore(cause)


def _read(protocol: Protocol, response: WireResponse) -> tuple[Reply | None, bytes, dict[str, Any]]:
    """The reply, a finished stream in one piece, and the numbers. Nothing, if the body is malformed."""
    try:
        body = protocol.body_of(response)
        reply = protocol.read_reply(body)
        metrics = msgspec.to_builtins(reply.usage)
        if response.streamed and (first_token_ms := _first_token_ms(protocol, response)) is not None:
            metrics["first_token_ms"] = first_token_ms
    except MALFORMED:
        return None, b"", {}
    return reply, dumps(body) if response.streamed and reply.finish_reason else b"", metrics


def _first_token_ms(protocol: Protocol, response: WireResponse) -> float | None:
    """When the first text, reasoning or call came. Streams open with events that hold none."""
    for frame in response.frames:
        if isinstance(payload := frame.payload(), dict):
            message = protocol.parse_reply(protocol.join([payload])).message
            if message.text or message.reasoning or message.tool_calls or message.media:
                return frame.ms
    return None


def _abridged(reply: Reply, content: Content) -> msgspec.Raw:
    if content.mode == "preview":
        return content.keep(dumps(reply))
    calls = [ToolCall(call.name, {}, call.id, call.hosted) for call in reply.message.tool_calls]
    return as_body(msgspec.structs.replace(reply, message=Message("assistant", tool_calls=calls), error=None))

"""Cuts outside events down to previews, or to no content, as a recording would have been."""

from typing import Any

import msgspec

from backtrail.jsontext import dumps, loads
from backtrail.model.events import NO_BODY, Event, as_body
from backtrail.model.messages import Message, Reply, ToolCall
from backtrail.model.pieces import is_reference
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.record.content import Content

_ONLY_CONTENT = ("content", "message", "stdin", "stdout", "random.state")
_FREE_LABELS = ("event", "decision", "score")


def cut_content(events: list[Event], content: Content) -> list[Event]:
    protocols = {
        event.span_id: event.attrs.get("protocol") for event in events if event.type == "llm.request"
    }
    kept = [event for event in events if content.mode == "preview" or event.type not in _ONLY_CONTENT]
    for event in kept:
        if event.attrs.get("body") == "wire":
            _read_wire(event, protocols.get(event.span_id))
        event.body = _cut_body(event, content)
        if event.type in _FREE_LABELS:
            event.attrs = (_cut(event.attrs, content) or {}) | _only(event.attrs, "name", "value")
        elif "attributes" in event.attrs:
            event.attrs["attributes"] = _cut(event.attrs["attributes"], content) or {}
    return kept


def _read_wire(event: Event, protocol_name: str | None) -> None:
    """Bytes on the wire cannot be cut, but the reply that they hold can."""
    if protocol := PROTOCOLS.get(protocol_name or ""):
        response = msgspec.json.decode(event.body, type=WireResponse)
        event.attrs["body"], event.body = "reply", as_body(protocol.read_reply(protocol.body_of(response)))
    else:
        del event.attrs["body"]
        event.body = NO_BODY


def _cut_body(event: Event, content: Content) -> msgspec.Raw:
    body = event.read_body()
    if event.type == "content":
        return as_body([_cut(piece, content) for piece in body])
    if event.type == "llm.request" and isinstance(body, dict):
        return as_body(_cut_request(body, content))
    if event.attrs.get("body") == "reply" and content.mode == "none":
        reply = msgspec.convert(body, Reply)
        calls = [ToolCall(call.name, {}, call.id) for call in reply.message.tool_calls]
        bare = Message("assistant", tool_calls=calls, source_index=reply.message.source_index)
        return as_body(msgspec.structs.replace(reply, message=bare, error=None))
    return content.keep(bytes(event.body))


def _cut_request(request: dict[str, Any], content: Content) -> dict[str, Any]:
    if content.mode == "none":
        numbers = {key: value for key, value in request.items() if isinstance(value, int | float)}
        return numbers | _only(request, "model")
    return {key: value if is_reference(value) else _cut(value, content) for key, value in request.items()}


def _cut(value: Any, content: Content) -> Any:
    return loads(content.keep(dumps(value)))


def _only(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: mapping[key] for key in keys if key in mapping}

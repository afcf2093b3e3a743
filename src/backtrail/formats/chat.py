"""Chat transcripts in OpenAI's or Anthropic's form.

A transcript is a list of messages, or an object with `messages` and perhaps `tools`, `system` and
`model`. Each assistant message becomes a model step, from which the tool steps are inferred.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.jsontext import canonical
from backtrail.model.events import Event, as_body
from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.model.pieces import reference
from backtrail.providers import PROTOCOLS
from backtrail.providers.protocol import MALFORMED, Protocol

_OPENAI = PROTOCOLS["openai.chat"]
_ANTHROPIC = PROTOCOLS["anthropic.messages"]
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_ASSISTANTS = ("ai", "model", "agent", "bot")
"""Other words for the assistant's role. Read as a user's, these turns would vanish from the steps."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def to_events(transcript: Any, name: str = "chat") -> list[Event]:
    """The events of one transcript, which must be redacted already: the run's id is its hash."""
    document = transcript if isinstance(transcript, dict) else {"messages": transcript}
    messages = list(_messages(document))
    model = str(document.get("model") or "")
    digest = hashlib.blake2s(canonical(document), digest_size=16).hexdigest()
    run_id, root = digest[:16], digest[16:]

    # A transcript has no times, so each message's position stands in for one.
    def event(position: float, type: str, attrs: dict[str, Any], body: Any = None, step: str = "") -> Event:
        parent = root if step else None
        return Event(position, run_id, digest, step or root, parent, type, attrs, body=as_body(body))

    events = [
        event(0, "run.start", {"name": name, "origin": "imported", "source_format": "chat", "timed": False}),
        event(0, "content", {"table": "messages", "first": 0}, messages),
    ]
    request: dict[str, Any] = {"model": model} if model else {}
    if tools := _tools(document):
        events.append(event(0, "content", {"table": "tools", "first": 0}, tools))
        request["tools"] = reference("tools", [[0, len(tools)]])

    carried = 0
    for position, message in enumerate(messages):
        if message.role == "assistant":
            step, carried = f"{position + 1:016x}", position + 1
            labels = {"name": message.name or model or "assistant", "protocol": "native"}
            sent = request | {"messages": reference("messages", [[0, position]])}
            reply = Reply(message, model or None)
            events.append(event(position + 1, "llm.request", labels, sent, step))
            events.append(event(position + 1.5, "llm.response", {"body": "reply"}, reply, step))
    events += [event(at + 1, "message", {}, messages[at]) for at in range(carried, len(messages))]
    return [*events, event(len(messages) + 1, "run.end", {"status": "ok"})]


def _messages(document: dict[str, Any]) -> Iterator[Message]:
    if system := document.get("system"):
        yield from _read({"role": "system", "content": system}, "The system prompt")
    for index, item in enumerate(document["messages"]):
        for message in _read(item, f"Message {index}"):
            yield replace(message, source_index=index)


def _read(item: Any, what: str) -> list[Message]:
    if not is_message(item):
        raise BacktrailError(f'{what} of the transcript is not an object with a "role".')
    role = item["role"].strip().lower()
    item = item | {"role": "assistant" if role in _ASSISTANTS else role}
    try:
        messages = _protocol_of(item).read_messages("messages", item)
    except MALFORMED:
        raise BacktrailError(
            f"{what} of the transcript is in neither OpenAI's form nor Anthropic's."
        ) from None
    return [_typed(message, failed=item.get("is_error") is True) for message in messages]


def _protocol_of(item: dict[str, Any]) -> Protocol:
    blocks = item["content"] if isinstance(item.get("content"), list) else ()
    theirs = any(isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
    return _ANTHROPIC if theirs else _OPENAI


def _typed(message: Message, *, failed: bool) -> Message:
    """Files written by hand or by a script often hold numbers where the protocols have text."""
    return replace(
        message,
        text=str(message.text),
        name=_label(message.name),
        tool_call_id=_label(message.tool_call_id),
        tool_calls=[replace(call, name=str(call.name), id=_label(call.id)) for call in message.tool_calls],
        is_error=message.is_error or failed,
    )


def _label(value: Any) -> str | None:
    return None if value is None else str(value)


def _tools(document: dict[str, Any]) -> list[ToolSchema]:
    try:
        return [
            schema
            for item in document.get("tools") or ()
            for schema in (_ANTHROPIC if "input_schema" in item else _OPENAI).read_tools(item)
        ]
    except MALFORMED:
        raise BacktrailError('The "tools" of the transcript are not a list of tool schemas.') from None

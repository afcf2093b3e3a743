"""Chat transcripts: a list of messages, or an object with `messages`, `tools`, `system` and `model`.

Each assistant message becomes a model step, from which the tool steps are inferred.
"""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.formats.builder import Json
from backtrail.formats.dialogue import Dialogue, UntimedRun
from backtrail.formats.intake import MALFORMED, Intake
from backtrail.formats.messages import is_item, label_of, read_messages, read_system, read_tools, role_named
from backtrail.jsontext import loads
from backtrail.model.events import Event
from backtrail.model.messages import Message
from backtrail.providers import PROTOCOLS
from backtrail.providers.parts import merged

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_CONTENT_KEYS = {"content", "tool_calls", "function_call", "refusal", "reasoning", "reasoning_content"}
_LABEL_KEYS = {"role", "name", "tool_call_id"}


def read(data: Raw, intake: Intake) -> list[list[Event]]:
    return [intake.admit(to_events(intake.redact(loads(data)), intake.name), redacted=True)]


def to_events(transcript: Any, name: str = "chat") -> list[Event]:
    """The events of one transcript, which must be redacted already."""
    document = transcript if isinstance(transcript, dict) else {"messages": transcript}
    model = str(document.get("model") or "") or None
    run = UntimedRun(document, {"name": name, "source_format": "chat"})
    dialogue = Dialogue(run, run.root_id, read_tools(document.get("tools")))
    for message in _messages(document):
        if message.role == "assistant":
            dialogue.answer(message, model, {}, {})
        else:
            dialogue.hear(message)
    dialogue.close()
    return run.finish()


def _messages(document: Json) -> list[Message]:
    if not isinstance(items := document["messages"], list) or not items:
        raise ValueError('"messages" is not a list of messages')
    turns = [[message] for message in read_system(document.get("system"))]
    for index, item in enumerate(items):
        for message in _read(item, f"Message {index}"):
            message.source_index = index
            # The Responses API lists a reply's reasoning, its words and each of its calls apart.
            follows_reply = turns and message.role == turns[-1][0].role == "assistant"
            if follows_reply and (is_item(item) or is_item(items[index - 1])):
                turns[-1].append(message)
            else:
                turns.append([message])
    return [
        replace(merged("assistant", [first, *rest]), source_index=first.source_index) if rest else first
        for first, *rest in turns
    ]


def _read(item: Any, what: str) -> list[Message]:
    """A provider's own reader knows most of its form. Any other form is read by its keys."""
    try:
        if "role" in item and (not _CONTENT_KEYS.isdisjoint(item) or item.keys() <= _LABEL_KEYS):
            return [_typed(message, failed=item.get("is_error") is True) for message in _on_the_wire(item)]
        has_words = "role" in item and item.keys() & {"parts", "text"}
        if has_words or is_item(item) or role_named(str(item.get("type"))):
            return read_messages(item, "user")
    except MALFORMED:
        raise BacktrailError(f"{what} of the transcript is in no form that Backtrail reads.") from None
    raise BacktrailError(f'{what} of the transcript lacks a "role" or a "content".')


def _on_the_wire(item: Json) -> list[Message]:
    blocks = item["content"] if isinstance(item.get("content"), list) else ()
    theirs = any(isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
    protocol = PROTOCOLS["anthropic.messages" if theirs else "openai.chat"]
    role = role_named(item["role"])
    # A role that no protocol has is someone's name.
    return protocol.read_messages(
        "messages", item | {"role": role} if role else {"name": item["role"]} | item
    )


def _typed(message: Message, *, failed: bool) -> Message:
    """Files written by hand or by a script often hold numbers where the protocols have text."""
    message.text, message.is_error = str(message.text), message.is_error or failed
    message.name, message.tool_call_id = label_of(message.name), label_of(message.tool_call_id)
    for call in message.tool_calls:
        call.name, call.id = str(call.name), label_of(call.id)
    return message

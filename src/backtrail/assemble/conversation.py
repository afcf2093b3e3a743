"""Gives each model step its prompt and reply, and lists each message of the run once."""

from itertools import takewhile
from typing import NamedTuple

import msgspec

from backtrail import values
from backtrail.assemble.background import fetch_background_replies
from backtrail.assemble.edits import apply_edits
from backtrail.assemble.prompts import PromptReader
from backtrail.assemble.server_history import stitch_history
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Prompt, Reply, Usage
from backtrail.model.pieces import Tables
from backtrail.model.run import Run, Step, total
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.providers.function import Function
from backtrail.providers.protocol import MALFORMED

_BYTES_PER_TOKEN = 4


class Said(NamedTuple):
    message: Message
    ts: float
    step: Step | None = None
    """The model step whose reply this is."""


def read_conversation(run: Run, tables: Tables) -> list[Said]:
    reader = PromptReader(tables)
    for step in run.llm_steps:
        _read_step(step, reader, tables)
    fetch_background_replies(run)
    apply_edits(run)
    stitch_history(run)
    _absorb_wrapped_calls(run)

    # Messages that no request carried, such as a transcript's last words.
    said = [
        Said(msgspec.convert(note.read_body(), Message), note.ts)
        for note in run.notes
        if note.type == "message"
    ]
    run.notes = [note for note in run.notes if note.type != "message"]
    heard = _Heard()
    for step in run.llm_steps:
        # Whatever the protocol, a call that a model asked for must be matched with a step, or inferred.
        if not (is_conversational(step) or (step.reply and step.reply.message.tool_calls)):
            continue
        if step.prompt:
            step.prompt.new_messages = heard.news_in(step.prompt)
            said += [Said(message, step.started_at or 0) for message in step.prompt.new_messages]
        if step.reply and (step.status == "ok" or step.reply.message.size):
            said.append(Said(step.reply.message, step.started_at or 0, step))
            heard.add_reply(step.reply.message)
    return sorted(said, key=lambda line: line.ts)


def is_conversational(step: Step) -> bool:
    """Embeddings are model steps too, but say nothing."""
    protocol = PROTOCOLS.get(step.attrs.get("protocol", "function"))
    return protocol is None or protocol.conversational


def _read_step(step: Step, reader: PromptReader, tables: Tables) -> None:
    protocol = PROTOCOLS.get(step.attrs.get("protocol", "function"))
    start, end = step.attempts[0].start, step.attempts[-1].end
    if protocol is None:
        return
    if start and isinstance(request := start.read_body(), dict):
        step.prompt = reader.read(request, protocol)
        if "timeout_s" in step.attrs:
            step.prompt.params.setdefault("timeout", step.attrs["timeout_s"])
        if step.status != "ok" and step.usage.input_tokens is None and "request_bytes" in start.metrics:
            step.estimated_input_tokens = int(start.metrics["request_bytes"]) // _BYTES_PER_TOKEN
    response = None
    try:
        if end and end.attrs.get("body") == "wire":
            response = msgspec.json.decode(end.body, type=WireResponse)
            step.reply = protocol.read_reply(protocol.body_of(response))
        elif end and end.attrs.get("body") == "reply":
            step.reply = msgspec.json.decode(end.body, type=Reply)
        elif step.status == "ok" and isinstance(protocol, Function):
            step.reply = protocol.read_result(step.output)
    except MALFORMED:
        text = response.text if response else as_text(values.plain(end.read_body())) if end else ""
        step.reply = Reply(Message("assistant", text))
    if step.reply:
        step.message_index = step.reply.message.source_index
        if step.usage == Usage():
            step.usage = step.reply.usage


def _absorb_wrapped_calls(run: Run) -> None:
    """An `@llm` function and the model calls that it makes are one step, counted once."""
    outer = {step.id: step for step in run.llm_steps}
    wrapped: dict[str, list[Step]] = {}
    for step in outer.values():
        if step.parent_id in outer:
            wrapped.setdefault(step.parent_id, []).append(step)
    for step_id, inner in reversed(wrapped.items()):
        step, last = outer[step_id], inner[-1]
        if last.prompt:
            last.prompt.new_messages = [
                message for call in inner if call.prompt for message in call.prompt.new_messages
            ]
        step.prompt, step.first_token_ms = last.prompt or step.prompt, last.first_token_ms
        step.reply = last.reply if last.status == "ok" else step.reply
        step.attrs = {
            key: last.attrs[key] for key in ("host", "dispatcher") if key in last.attrs
        } | step.attrs
        step.usage = Usage(
            *(total(getattr(call.usage, field) for call in inner) for field in Usage.__struct_fields__)
        )
    run.steps = [step for step in run.steps if not (step.kind == "llm" and step.parent_id in outer)]


class _Heard:
    """What the run has said so far, to tell a request's news from what it only sends back."""

    def __init__(self) -> None:
        self._reply_parts: set[tuple[str, str]] = set()
        self._messages: set[tuple[str, str, str | None]] = set()

    def add_reply(self, message: Message) -> None:
        self._reply_parts.update(_parts(message))

    def news_in(self, prompt: Prompt) -> list[Message]:
        # What follows the model's last words is new to it, even if the same was said earlier in the run.
        tail = list(takewhile(lambda message: message.role != "assistant", reversed(prompt.messages)))[::-1]
        if not self._reply_parts or len(tail) == len(prompt.messages):
            tail = []
        in_tail = set(map(id, tail))
        news = [m for m in prompt.new_messages if id(m) not in in_tail and not self._is_resent(m)] + tail
        self._messages.update((message.role, message.text, message.tool_call_id) for message in news)
        return news

    def _is_resent(self, message: Message) -> bool:
        """A message can come back as a new piece: with its cache mark moved, say."""
        if message.role == "assistant":
            has_replied = bool(self._reply_parts) or message.source_index is not None
            return has_replied and self._reply_parts.issuperset(_parts(message))
        if message.media or message.source_index is not None:
            return False
        return (message.role, message.text, message.tool_call_id) in self._messages


def _parts(message: Message) -> list[tuple[str, str]]:
    """Protocols send a reply back whole or part by part, and frameworks change its call ids."""
    text = message.text.strip()
    return [("text", text)] * bool(text) + [("call", call.name) for call in message.tool_calls]

"""Gives each model step its prompt and reply, and lists each message of the run once."""

from collections import Counter
from typing import NamedTuple

import msgspec

from backtrail import values
from backtrail.assemble.prompts import MALFORMED, PromptReader
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Prompt, Reply, Usage
from backtrail.model.pieces import Tables
from backtrail.model.run import Run, Step, total
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.providers.function import Function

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
    _absorb_wrapped_calls(run)

    # Messages that no request carried, such as a transcript's last words.
    said = [
        Said(msgspec.convert(note.read_body(), Message), note.ts)
        for note in run.notes
        if note.type == "message"
    ]
    run.notes = [note for note in run.notes if note.type != "message"]
    unechoed: Counter[tuple[str, str]] = Counter()
    for step in run.llm_steps:
        if step.prompt:
            step.prompt.new_messages = _without_echoes(step.prompt, unechoed)
            said += [Said(message, step.started_at or 0) for message in step.prompt.new_messages]
        if step.reply and (step.status == "ok" or step.reply.message.size):
            said.append(Said(step.reply.message, step.started_at or 0, step))
            unechoed.update(_parts(step.reply.message))
    return sorted(said, key=lambda line: line.ts)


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
    try:
        if end and end.attrs.get("body") == "wire":
            step.reply = protocol.read_reply(
                protocol.body_of(msgspec.json.decode(end.body, type=WireResponse))
            )
        elif end and end.attrs.get("body") == "reply":
            step.reply = msgspec.json.decode(end.body, type=Reply)
        elif step.status == "ok" and isinstance(protocol, Function):
            step.reply = protocol.read_result(step.output)
    except MALFORMED:
        step.reply = Reply(Message("assistant", as_text(values.plain(end.read_body())) if end else ""))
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


def _without_echoes(prompt: Prompt, unechoed: Counter[tuple[str, str]]) -> list[Message]:
    """What a request adds: its unseen messages, less the replies that it only sends back."""
    fresh = []
    for message in prompt.new_messages:
        parts = _parts(message) if message.role == "assistant" else []
        if message.role != "assistant" or not all(unechoed[part] for part in parts):
            fresh.append(message)
    if not unechoed:
        return fresh
    # What follows the model's last words is new to it, even if the same was said earlier in the run.
    tail: list[Message] = []
    for message in reversed(prompt.messages):
        if message.role == "assistant":
            in_tail = {id(message) for message in tail}
            return [message for message in fresh if id(message) not in in_tail] + tail[::-1]
        tail.append(message)
    return fresh


def _parts(message: Message) -> list[tuple[str, str]]:
    """Protocols send a reply back whole or part by part, and frameworks change its call ids."""
    text = message.text.strip()
    return [("text", text)] * bool(text) + [("call", call.name) for call in message.tool_calls]

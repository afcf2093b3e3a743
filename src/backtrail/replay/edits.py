"""Reads what the user wants a fork to change, and refuses what cannot be done before anything is spent."""

from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text, loads, loads_or_text
from backtrail.model.messages import Message, ToolCall
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run, Step
from backtrail.providers import PROTOCOLS
from backtrail.providers.openai_chat import read_message
from backtrail.providers.protocol import MALFORMED
from backtrail.replay.plan import REQUEST_FIELDS, Edit
from backtrail.values.fitting import fit

_FOR_TOOLS = ("result", "error", "args")


def read_edit(run: Run, at: int, typed: dict[str, Any]) -> Edit:
    """`typed` holds the flags that were given, by their names on the command line."""
    step = numbered_step(run, at)
    outcomes = [name for name in (*_FOR_TOOLS, "reply") if name in typed]
    if len(outcomes) > 1:
        raise BacktrailError(f"A fork changes one thing: give --{outcomes[0]} or --{outcomes[1]}.")
    edit = Edit(**{name: typed[name] for name in REQUEST_FIELDS if name in typed})
    _check_request_changes(run, step, edit.request_changes)
    for name in outcomes:
        _check_kind(step, name)
        try:
            edit = msgspec.structs.replace(edit, **_outcome(step, name, typed[name]))
        except ValueError as error:
            raise BacktrailError(f"--{name} does not fit step {at} ({step.name}): {error}.") from None
    return edit


def editable_view(step: Step) -> dict[str, Any]:
    """The step as `--edit` shows it, keyed like the flags."""
    if step.kind == "tool":
        return {"args": step.input, "result": step.output, "error": step.error and step.error.message}
    message = step.reply.message if step.reply else Message("assistant")
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    prompt = step.prompt
    return {
        "system": "\n".join(m.text for m in prompt.messages if m.role == "system") if prompt else None,
        "model": step.name,
        **{name: prompt.params.get(name) if prompt else None for name in ("temperature", "seed")},
        "reply": {"content": message.text, "tool_calls": calls} if calls else message.text,
    }


def changes_in(view: dict[str, Any], edited_text: str) -> dict[str, Any]:
    """What the user changed in `editable_view`, as the flags would give it."""
    try:
        edited = loads(edited_text.removeprefix("\ufeff"))
    except ValueError as error:
        raise BacktrailError(f"The edited step is not JSON: {error}.") from None
    if not isinstance(edited, dict) or not edited.keys() <= view.keys():
        raise BacktrailError(f"The edited step must be an object with the keys {', '.join(view)}.")
    changed = {name: value for name, value in edited.items() if value != view[name]}
    changed = {name: value for name, value in changed.items() if value is not None or name == "result"}
    try:
        msgspec.convert({name: changed[name] for name in (*REQUEST_FIELDS, "error") if name in changed}, Edit)
    except msgspec.ValidationError as error:
        raise BacktrailError(f"The edited step is not valid: {error}.") from None
    as_json = {
        name: msgspec.json.encode(changed[name]).decode() for name in ("result", "args") if name in changed
    }
    return changed | as_json | ({"reply": as_text(changed["reply"])} if "reply" in changed else {})


def _check_kind(step: Step, flag: str) -> None:
    if step.kind == "llm" and flag != "reply":
        raise BacktrailError(f"Step {step.number} is a model call, and --{flag} is for a tool. Use --reply.")
    if step.kind == "tool" and flag == "reply":
        raise BacktrailError(
            f"Step {step.number} is the tool {step.name}, and --reply is for a model. Use --result."
        )
    if step.inferred:
        raise BacktrailError(
            f"{step.name} has no decorator, so a fork cannot change it. "
            "Put @backtrail.tool on it and record again."
        )


def _outcome(step: Step, flag: str, text: str) -> dict[str, Any]:
    if flag == "error":
        return {"error": text}
    if flag == "args":
        return {"arguments": _arguments(step, text)}
    if flag == "reply" and "protocol" in step.attrs:
        if not PROTOCOLS[step.attrs["protocol"]].conversational:
            raise ValueError("it has no reply to replace")
        return {"reply": msgspec.to_builtins(_message(text))}
    return {"result": _result(step, text)}


def _arguments(step: Step, text: str) -> dict[str, Any]:
    start = step.attempts[0].start
    recorded, given = start.read_body() if start else {}, loads_or_text(text)
    if not isinstance(given, dict):
        raise ValueError("it must be a JSON object of arguments by name")
    if unknown := [name for name in given if name not in recorded]:
        raise ValueError(f"it was called with {', '.join(recorded) or 'nothing'}, and with no {unknown[0]!r}")
    return dict(fit(given, recorded))


def _result(step: Step, text: str) -> Any:
    end = step.attempts[-1].end
    returned = end is not None and ("status" not in end.attrs or end.attrs.get("body") == "value")
    recorded, given = end.read_body() if end and returned else None, loads_or_text(text)
    if isinstance(recorded, str):
        return given if isinstance(given, str | None) else text
    if end and end.attrs.get("generator") and not isinstance(given, list):
        if step.kind == "tool":
            raise ValueError("it is a generator, so give a JSON list of its items")
        return [text]
    if step.kind == "llm" and not isinstance(given, dict | list):
        return _function_reply(step, text, recorded)
    if given is text and recorded is not None:
        raise ValueError(f"it is not JSON. The recorded result is {as_text(step.output)[:200]}")
    return fit(given, recorded)


def _function_reply(step: Step, text: str, recorded: Any) -> Any:
    if not (isinstance(step.output, dict) and "content" in step.output):
        raise ValueError(f"give JSON shaped like the recorded {as_text(step.output)[:200]}")
    no_calls: dict[str, Any] = {"tool_calls": []} if step.output.get("tool_calls") else {}
    kept = {} if "$bt" in recorded else step.output
    return fit(kept | no_calls | {"content": text}, recorded)


def _message(text: str) -> Message:
    """JSON that has `tool_calls` is a whole message. Any other text, JSON too, is what the model says."""
    given = loads_or_text(text)
    if not (isinstance(given, dict) and "tool_calls" in given):
        return Message("assistant", text)
    try:
        message = read_message(given | {"role": "assistant"})
    except MALFORMED:
        message = Message("assistant", tool_calls=[ToolCall("")])
    if not all(call.name for call in message.tool_calls):
        raise ValueError('its tool_calls must be like [{"name": "search", "arguments": {"query": "x"}}]')
    return message


def _check_request_changes(run: Run, point: Step, changes: dict[str, Any]) -> None:
    if not changes:
        return
    later = (step for step in run.llm_steps if step.number >= point.number)
    step = next((step for step in later if not step.attrs.get("protocol", "").endswith(".embeddings")), None)
    # With no model call left in the recording, the last one shows what the next will be like.
    if (step := step or next(reversed(run.llm_steps), None)) is None:
        raise BacktrailError(f"This run has no model call, so --{next(iter(changes))} would change nothing.")
    for name in changes:
        if not _can_change(step, name):
            raise BacktrailError(f"Step {step.number} ({step.name}) has no {name} that a fork could change.")


def _can_change(step: Step, name: str) -> bool:
    if "protocol" in step.attrs:
        protocol, params = PROTOCOLS[step.attrs["protocol"]], step.prompt.params if step.prompt else {}
        kept_by_server = name == "system" and protocol.keeps_instructions and protocol.continues(params)
        return name in protocol.editable and not kept_by_server
    start = step.attempts[0].start
    arguments = (start and start.read_body()) or {}
    has_system = step.prompt is not None and step.prompt.prompt_hash is not None
    # With a `host`, the function makes an HTTP call, which is the one that gets changed.
    return (
        "host" in step.attrs
        or name in arguments
        or (name == "system" and has_system and "messages" in arguments)
    )

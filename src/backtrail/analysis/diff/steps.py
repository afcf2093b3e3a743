"""What differs between two steps. Times, token counts and the ids of calls never count."""

from collections.abc import Hashable, Iterator
from itertools import takewhile
from typing import Any

from backtrail.analysis.diff.words import Change, diff_values
from backtrail.jsontext import canonical, loads_or_text
from backtrail.model.messages import Message, Prompt
from backtrail.model.run import Run, Step

_TRANSPORT_PARAMS = ("model", "stream_options", "previous_response_id")
"""The model is the step's name, and the others say nothing of what was asked."""


def request_key(step: Step) -> Hashable:
    """Equal for two steps that ask the same thing."""
    if step.prompt is None:
        return step.kind, step.name, canonical(step.input)
    last = next(reversed(step.prompt.messages), None)
    return step.kind, step.name, last and (last.role, last.text)


def outcome_key(step: Step) -> Hashable:
    return canonical(_outcome(step))


class StepComparer:
    """Compares pairs of steps in order. What every request repeats is reported where it first differs."""

    def __init__(self, a: Run, b: Run) -> None:
        self._reported: set[bytes] = set()
        self._results = {
            id(line.message)
            for run in (a, b)
            for line in run.transcript
            if line.message.role == "tool"
            and line.step
            and _is_result(line.message, run.steps[line.step - 1])
        }

    def changes(self, a: Step, b: Step, *, same_so_far: bool) -> list[Change]:
        found = self._standing("model", a.name, b.name)
        if a.prompt and b.prompt:
            found += self._prompt_changes(a.prompt, b.prompt, same_so_far)
        else:
            found += diff_values(a.input, b.input, "arguments")
        before, after = _outcome(a), _outcome(b)
        if a.reply and b.reply:
            before |= _flattened(before.pop("reply"))
            after |= _flattened(after.pop("reply"))
        return found + diff_values(before, after)

    def _prompt_changes(self, a: Prompt, b: Prompt, same_so_far: bool) -> Iterator[Change]:
        yield from self._standing("system prompt", _system_prompt(a), _system_prompt(b))
        for name in sorted((a.params.keys() | b.params.keys()).difference(_TRANSPORT_PARAMS)):
            yield from self._standing(name, a.params.get(name), b.params.get(name))
        if a.schema_hash != b.schema_hash and self._is_first("tools", a.schema_hash, b.schema_hash):
            yield from diff_values(tools_by_name(a), tools_by_name(b), "tools")
        before, after = self._added(a), self._added(b)
        # Which of two parallel calls is first to send a shared message is chance.
        if before != after and not _same_messages(a, b):
            yield from _message_changes(before, after)
        elif same_so_far and len(a.messages) != len(b.messages):
            yield from diff_values(_history(a), _history(b), "history")

    def _added(self, prompt: Prompt) -> list[dict[str, Any]]:
        """A tool's result that is passed on as it is was compared at the tool's own step."""
        opening = {id(message) for message in _opening(prompt)}
        told = (m for m in prompt.new_messages if id(m) not in self._results and id(m) not in opening)
        return [_view(message) for message in told]

    def _standing(self, name: str, before: Any, after: Any) -> list[Change]:
        return (
            diff_values(before, after, name)
            if before != after and self._is_first(name, before, after)
            else []
        )

    def _is_first(self, *difference: Any) -> bool:
        known = len(self._reported)
        self._reported.add(canonical(difference))
        return len(self._reported) > known


def _is_result(message: Message, step: Step) -> bool:
    """As it is, as JSON, or as Python prints it."""
    return message.text == str(step.output) or bool(loads_or_text(message.text) == step.output)


def _outcome(step: Step) -> dict[str, Any]:
    outcome: dict[str, Any] = {
        "status": step.status + " (estimated)" * step.estimated + " (incomplete)" * step.incomplete
    }
    outcome["attempts"] = len(step.attempts)
    if step.error:
        outcome["error"] = f"{step.error.type}: {step.error.message}"
    if step.reply:
        outcome["reply"] = _content(step.reply.message)
    elif step.status == "ok" or step.output is not None:
        outcome["result"] = step.output
    return outcome


def _flattened(reply: dict[str, Any]) -> dict[str, Any]:
    return {"reply" if name == "text" else name: part for name, part in reply.items()}


def _content(message: Message) -> dict[str, Any]:
    parts = {
        "reasoning": message.reasoning,
        "text": message.text,
        "calls": [{call.name: call.arguments} for call in message.tool_calls],
        "media": [media.url for media in message.media],
    }
    return {name: part for name, part in parts.items() if part}


def _message_changes(before: list[dict[str, Any]], after: list[dict[str, Any]]) -> Iterator[Change]:
    """Named by role, as in `user message`, where the same roles speak on both sides."""
    if [message["role"] for message in before] != [message["role"] for message in after]:
        yield from diff_values(before, after, "new messages")
        return
    for old, new in zip(before, after, strict=True):
        for change in diff_values(old, new, f"{old['role']} message"):
            yield Change(change.path.removesuffix(".text"), change.words)


def _opening(prompt: Prompt) -> Iterator[Message]:
    return takewhile(lambda message: message.role == "system", prompt.messages)


def _system_prompt(prompt: Prompt) -> str:
    return "\n".join(message.text for message in _opening(prompt))


def _same_messages(a: Prompt, b: Prompt) -> bool:
    """Read from the end, where a difference nearly always is."""
    return len(a.messages) == len(b.messages) and all(
        _view(old) == _view(new) for old, new in zip(reversed(a.messages), reversed(b.messages), strict=True)
    )


def _view(message: Message) -> dict[str, Any]:
    return {"role": message.role, **_content(message)}


def _history(prompt: Prompt) -> list[dict[str, Any]]:
    return [_view(message) for message in prompt.messages if message.role != "system"]


def tools_by_name(prompt: Prompt) -> dict[str, Any]:
    return {
        tool.name: {"description": tool.description, "parameters": tool.parameters} for tool in prompt.tools
    }

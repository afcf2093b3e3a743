"""How one model request differs from another."""

import msgspec

from backtrail.analysis.context import shared_prefix
from backtrail.analysis.diff.steps import tools_by_name
from backtrail.analysis.diff.words import Change, Piece, blocks, diff_values, diff_words
from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Prompt
from backtrail.model.run import Run


class MessageChange(msgspec.Struct):
    role: str
    before: int | None
    """The message's 0-based position in the first request, or `None` if it is new."""
    after: int | None
    words: list[Piece]


class RequestDiff(msgspec.Struct, kw_only=True):
    steps: tuple[int, int]
    kept_messages: int
    """How many opening messages are the same in both."""
    params: list[Change]
    tools: list[Change]
    messages: list[MessageChange]


def compare_requests(run: Run, first: int, second: int) -> RequestDiff:
    before, after = _prompt(run, first), _prompt(run, second)
    return RequestDiff(
        steps=(first, second),
        kept_messages=shared_prefix(before.messages, after.messages),
        params=diff_values(before.params, after.params),
        tools=diff_values(tools_by_name(before), tools_by_name(after)) or _reordered_tools(before, after),
        messages=_message_changes(list(before.messages), list(after.messages)),
    )


def _prompt(run: Run, number: int) -> Prompt:
    numbers = [step.number for step in run.llm_steps if step.prompt]
    if prompt := run.steps[number - 1].prompt if number in numbers else None:
        return prompt
    listed = ", ".join(map(str, numbers[:12])) + "…" * (len(numbers) > 12)
    has = f"Those that are: {listed}." if numbers else "The run has none."
    raise BacktrailError(f"Step {number} is not a model call with a recorded request. {has}")


def _reordered_tools(before: Prompt, after: Prompt) -> list[Change]:
    """Order means nothing to the model, but it breaks the prompt cache."""
    return diff_values(", ".join(tools_by_name(before)), ", ".join(tools_by_name(after)), "order")


def _message_changes(before: list[Message], after: list[Message]) -> list[MessageChange]:
    old, new = ([(message.role, _text(message)) for message in side] for side in (before, after))
    changes = []
    for equal, left, right in blocks(old, new):
        if equal:
            continue
        paired = 0
        while paired < min(len(left), len(right)) and old[left[paired]][0] == new[right[paired]][0]:
            was, now = left[paired], right[paired]
            changes.append(MessageChange(new[now][0], was, now, diff_words(old[was][1], new[now][1])))
            paired += 1
        changes += [
            MessageChange(old[at][0], at, None, [Piece("removed", old[at][1])]) for at in left[paired:]
        ]
        changes += [
            MessageChange(new[at][0], None, at, [Piece("added", new[at][1])]) for at in right[paired:]
        ]
    return changes


def _text(message: Message) -> str:
    calls = (f"{call.name}({as_text(call.arguments)})" for call in message.tool_calls)
    return "\n".join(filter(None, [message.text, *calls, *(f"<{media.kind}>" for media in message.media)]))

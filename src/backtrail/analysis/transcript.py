"""A run's conversation as thoughts, actions and results."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

import msgspec

from backtrail.analysis.results import reported_failure
from backtrail.analysis.waterfall import error_line, marks_of
from backtrail.jsontext import as_text
from backtrail.model.messages import Message
from backtrail.model.run import Run, Step

Label = Literal["system", "user", "thought", "action", "result", "reply", "error"]


class Entry(msgspec.Struct):
    label: Label
    text: str
    step: int | None = None
    marks: list[str] = []
    message_index: int | None = None
    """The 0-based position in the transcript file that the entry came from."""


def transcript(run: Run) -> list[Entry]:
    """Each message once. Calls that no message tells of, such as the program's own, stand in their place."""
    told = {line.step for line in run.transcript}
    untold = deque(step for step in run.steps if step.number not in told)
    entries: list[Entry] = []
    prompt: list[Entry] = []
    for line in run.transcript:
        if line.step is None:
            prompt += entries_of(line.message)
            continue
        while untold and untold[0].number < line.step:
            # What was sent comes before the model call that failed on it.
            if untold[0].kind == "llm":
                entries += prompt
                prompt = []
            entries += _untold(untold.popleft())
        entries += prompt + entries_of(line.message, run.steps[line.step - 1])
        prompt = []
    return entries + prompt + [entry for step in untold for entry in _untold(step)]


def entries_of(message: Message, step: Step | None = None) -> list[Entry]:
    """One message, which `step` produced. Words that go with a tool call are a thought."""
    media = "".join(f"\n[{item.kind}]" for item in message.media)
    text = (message.text + media).strip("\n")
    marks = marks_of(step) if step else []
    parts: list[tuple[Label, str]]
    if message.role == "assistant":
        said: list[tuple[Label, str]] = [
            ("thought", message.reasoning),
            ("thought" if message.tool_calls else "reply", text),
        ]
        parts = [(label, words) for label, words in said if words.strip()]
        parts += [("action", _call(call.name, call.arguments)) for call in message.tool_calls]
    elif message.role == "tool":
        parts = [("result", text)]
        if step and step.status in ("error", "timeout"):
            marks = [step.status, *marks]
        elif "reports failure" not in marks and (message.is_error or reported_failure(message.text)):
            marks = ["reports failure", *marks]
    else:
        parts = [(message.role, text)]
    number = step.number if step else None
    entries = [
        Entry(label, words, number, [], message.source_index) for label, words in parts or [("reply", "")]
    ]
    entries[-1].marks = marks
    return entries


def _untold(step: Step) -> Iterator[Entry]:
    if step.kind == "tool" and step.requested_by is None:
        yield Entry("action", _call(step.name, step.input), step.number)
    if step.status == "ok":
        yield Entry(
            "result" if step.kind == "tool" else "reply", as_text(step.output), step.number, marks_of(step)
        )
    elif step.error:
        yield Entry("error", error_line(step.error), step.number, marks_of(step))


def _call(name: str, arguments: object) -> str:
    return name if arguments is None else f"{name} {as_text(arguments)}"

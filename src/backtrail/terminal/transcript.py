"""A conversation, with each part labelled."""

from collections.abc import Iterable, Iterator

from backtrail.analysis.transcript import Entry, transcript
from backtrail.model.run import Run
from backtrail.terminal.lines import GAP, hanging, joined, paragraphs, wrap
from backtrail.terminal.show import title
from backtrail.terminal.text import Line, marked
from backtrail.terminal.waterfall import mark_lines

_STYLES = {
    "system": "muted",
    "user": "heading",
    "thought": "note",
    "action": "llm",
    "result": "tool",
    "reply": "good",
    "error": "bad",
}
_LABEL_WIDTH = max(map(len, _STYLES)) + GAP


def transcript_lines(run: Run, width: int) -> Iterator[Line]:
    if run.attrs.get("content") == "none":
        absent = marked("Its messages were not recorded. `backtrail show` lists its steps.", "muted")
        return paragraphs(title(run, width), wrap(absent, width))
    entries = transcript(run)
    nothing = [[("This run has no messages and no calls.", "muted")]]
    body = entry_lines(entries, width, len(str(len(run.steps)))) if entries else nothing
    return paragraphs(title(run, width), body)


def entry_lines(entries: Iterable[Entry], width: int, number_width: int = 0) -> Iterator[Line]:
    """A step's number stands beside its first entry, and a blank line opens each turn."""
    last: Entry | None = None
    for entry in entries:
        continues = last is not None and last.step == entry.step
        if number_width and last and not continues and entry.label not in ("result", "error"):
            yield []
        number = str(entry.step or "") * (not continues)
        lead = [(number.rjust(number_width) + " " * GAP, "muted")] if number_width else []
        lead.append((entry.label.ljust(_LABEL_WIDTH), _STYLES[entry.label]))
        text = marked(entry.text, "muted" if entry.label == "system" else "") or [("(empty)", "muted")]
        flags = (
            [("[", "muted"), *joined(mark_lines(entry.marks), ", "), ("] ", "muted")] if entry.marks else []
        )
        yield from hanging(lead, flags + text, width)
        last = entry

"""Draws the waterfall: a tree of rows, each with a bar on the run's time line."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from backtrail.analysis.timeline import elapsed_ms
from backtrail.analysis.waterfall import Row, shown_status
from backtrail.model import formatting
from backtrail.model.run import Run, Step
from backtrail.terminal.lines import GAP, cut, fit, joined, width_of, wrap
from backtrail.terminal.text import Line, marked, tone

_SPACE = (" " * GAP, "")
_TIME_WIDTH = len("59m 59s")
_MAX_DEPTH = 8
"""Deeper rows are drawn at this depth, which leaves room for their names."""
_BARS = {"span": ("─", "muted"), "llm": ("█", "llm"), "tool": ("█", "tool"), "wait": ("░", "muted")}
_QUIET_MARKS = ("inferred", "served")


class Waterfall:
    def __init__(self, run: Run, rows: Sequence[Row], width: int) -> None:
        self._run, self._rows, self._width = run, rows, width
        self._guides = _guides(rows)
        self._elapsed_ms = elapsed_ms(run)
        # The time line covers the rows alone, or a program's slow start would squeeze them into a corner.
        periods = [(row.start_ms, self._end_ms(row)) for row in rows if row.start_ms is not None]
        self._from_ms = min((start for start, _ in periods), default=0)
        self._to_ms = max((end for _, end in periods), default=0)
        self._number_width = len(str(len(run.steps)))
        names = {
            (len(guide), row.label)
            for row, (guide, _) in zip(rows, self._guides, strict=True)
            if row.kind != "note"
        }
        widest = max((indent + width_of(_name(label, "")) for indent, label in names), default=0)
        self._label_width = max(min(widest, width * 3 // 8), len("step"))
        # In a narrow terminal the words matter more than the bars.
        spare = width - self._number_width - self._label_width - _TIME_WIDTH - 4 * GAP - 18
        self._bar_width = min(spare, width // 4) if self._to_ms > self._from_ms and spare >= 14 else 0
        self._room = width - width_of(self._columns("", [], [], []))

    def lines(self) -> Iterator[Line]:
        if self._rows:
            first = formatting.duration(self._from_ms) if self._from_ms >= 1 else "0"
            axis = first + formatting.duration(self._to_ms).rjust(self._bar_width - len(first))
            yield self._columns("#", [("step", "muted")], [(axis, "muted")], [("time", "muted")])
        for row, (guide, stem) in zip(self._rows, self._guides, strict=True):
            yield from self._note(row, guide, stem) if row.kind == "note" else self._call(row, guide, stem)

    def _columns(self, number: str, label: Line, bar: Line, time: Line) -> Line:
        line = [(number.rjust(self._number_width), "muted"), _SPACE, *fit(label, self._label_width), _SPACE]
        if self._bar_width:
            line += [*fit(bar, self._bar_width), _SPACE]
        if self._elapsed_ms is not None:
            line += [*fit(time, _TIME_WIDTH, right=True), _SPACE]
        return line

    def _margin(self, guide: str) -> Line:
        return [(" " * (self._number_width + GAP) + guide, "muted")]

    def _note(self, row: Row, guide: str, stem: str) -> Iterator[Line]:
        style = "warn" if row.warning else "note"
        lead = [*self._margin(guide), ("◆ ", style)]
        for line in wrap(marked(formatting.excerpt(row.label, 400), style), self._width - width_of(lead)):
            yield lead + line
            lead = self._margin(stem.ljust(len(guide) + 2))

    def _call(self, row: Row, guide: str, stem: str) -> Iterator[Line]:
        """Facts follow the bar while they fit. The rest, and then the detail, go on lines below."""
        is_step = row.kind in ("llm", "tool")
        style = "heading" if row.kind == "span" else row.kind if is_step else "muted"
        time = formatting.duration(row.duration_ms) if row.duration_ms is not None else "?"
        label = [(guide, "muted"), *_name(row.label, style)]
        line = self._columns(str(row.step) if is_step else "", label, self._bar(row), [(time, "")])
        room, facts = self._room, facts_of(self._run, row)
        below: list[Line] = []
        while (used := width_of(beside := joined(facts))) > room and facts:
            below.insert(0, facts.pop())
        detail = marked(row.detail, "bad" if row.status in ("error", "timeout") else "muted")
        if not below and (room - used >= 60 or room - used >= width_of(detail) + 3):
            yield line + cut(joined([beside, detail]), room)
            return
        yield line + beside
        margin = self._margin(stem.ljust(len(guide) + 2))
        room = self._width - width_of(margin)
        if below and width_of(joined(below)) > room // 2:
            yield from (margin + part for part in wrap(joined(below), room))
            below = []
        if below or detail:
            yield margin + cut(joined([*below, detail]), room)

    def _end_ms(self, row: Row) -> float:
        if row.status == "running":
            return self._elapsed_ms or 0
        return (row.start_ms or 0) + (row.duration_ms or 0)

    def _bar(self, row: Row) -> Line:
        if not self._bar_width or row.start_ms is None:
            return []
        scale = self._bar_width / (self._to_ms - self._from_ms)
        first = min(int((row.start_ms - self._from_ms) * scale), self._bar_width - 1)
        length = max(round((self._end_ms(row) - self._from_ms) * scale) - first, 1)
        glyph, style = _BARS.get(row.kind, ("▒", "muted"))
        return [(" " * first, ""), (glyph * length, style if row.status == "ok" else tone(row.status))]


def facts_of(run: Run, row: Row) -> list[Line]:
    """A row's status unless it is `ok`, its marks, and a step's tokens and cost."""
    facts = [] if row.status == "ok" else [status_line(run, row.status, inferred="inferred" in row.marks)]
    facts += mark_lines(row.marks)
    if row.kind in ("llm", "tool") and row.step:
        facts += [[(figure, "")] for figure in _figures(run.steps[row.step - 1])]
    return facts


def mark_lines(marks: Sequence[str]) -> list[Line]:
    return [marked(mark, "muted" if mark in _QUIET_MARKS else tone(mark) or "warn") for mark in marks]


def status_line(run: Run, status: str, *, inferred: bool) -> Line:
    word = shown_status(run, status, inferred=inferred)
    return [(word, "muted" if word == "no result" else tone(status))]


def _figures(step: Step) -> Iterator[str]:
    usage = step.usage
    if usage.input_tokens is not None or usage.output_tokens is not None:
        counts = (usage.input_tokens, usage.output_tokens)
        yield "→".join("?" if amount is None else formatting.tokens(amount) for amount in counts) + " tok"
    elif step.estimated_input_tokens is not None:
        yield f"~{formatting.tokens(step.estimated_input_tokens)} tok (estimate)"
    if step.cost_usd is not None:
        yield formatting.cost(step.cost_usd)
    if step.first_token_ms is not None:
        yield f"first token {formatting.duration(step.first_token_ms)}"


@lru_cache(maxsize=1024)
def _name(label: str, style: str) -> Line:
    return marked(formatting.excerpt(label), style)


def _guides(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """For each row, the branches before its name, and those that go on down beside the lines below it."""
    guides: list[tuple[str, str]] = []
    # Read from the bottom: at each depth, whether a later row hangs from the same parent.
    more: list[bool] = []
    for row in reversed(rows):
        depth = min(row.depth, _MAX_DEPTH)
        more += [False] * (depth + 2 - len(more))
        stems = ["│ " if continues else "  " for continues in more[1 : depth + 2]]
        branch = "" if depth == 0 else "├ " if more[depth] else "└ "
        guides.append(("".join(stems[: max(depth - 1, 0)]) + branch, "".join(stems)))
        more[depth:] = [True]
    return guides[::-1]

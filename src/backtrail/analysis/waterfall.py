"""A run as nested rows in order of time: spans, steps, attempts, waits and notes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import Literal

import msgspec

from backtrail.analysis.happenings import WARNINGS, describe
from backtrail.analysis.results import reported_failure
from backtrail.model.events import Event
from backtrail.model.formatting import excerpt
from backtrail.model.messages import Message
from backtrail.model.run import Attempt, Failure, Run, Span, Step, StepStatus, Timed

_DETAIL_LENGTH = 200
_SHORTEST_WAIT_MS = 1


class Row(msgspec.Struct, kw_only=True):
    id: str
    """A step's or span's own id. Other rows have one that is unique in the run."""
    kind: Literal["span", "llm", "tool", "io", "attempt", "wait", "note"]
    label: str
    depth: int = 0
    step: int | None = None
    """The number of the step that the row is, or that it is an attempt, wait or note of."""
    status: StepStatus = "ok"
    start_ms: float | None = None
    """From the start of the run."""
    duration_ms: float | None = None
    marks: list[str] = []
    """What a reader must not miss, such as `estimated` or `injected timeout`."""
    warning: bool = False
    """A note that tells of trouble."""
    detail: str = ""
    """One line on what went in and what came out."""


def waterfall(run: Run) -> list[Row]:
    """Each row comes after its parent. A row whose parent is missing stands at the top level."""
    tree, has_content = _Tree(run), run.attrs.get("content") != "none"
    for span in run.spans:
        tree.add(_span_row(span), span.parent_id, span)
    for step in (*run.steps, *run.io_calls):
        tree.add(_step_row(step, has_content), step.parent_id, step)
        if len(step.attempts) > 1 or step.estimated:
            _add_attempts(tree, step)
    numbers = {step.id: step.number for step in run.steps}
    for index, note in enumerate(run.notes):
        tree.add_note(_note_row(note, f"note.{index}", numbers.get(note.span_id)), note)
    return tree.rows()


class _Tree:
    def __init__(self, run: Run) -> None:
        self._origin = run.started_at
        self._all: list[tuple[float, Row, str | None]] = []
        # A run with no times still has its events in order.
        self._first_seen = {event.span_id: event.ts for event in reversed(run.events)}
        self._place = 0.0

    def add(self, row: Row, parent_id: str | None, timed: Timed) -> None:
        if isinstance(timed, Attempt) and timed.start:
            self._place = timed.start.ts
        else:
            self._place = timed.started_at or self._first_seen.get(row.id, self._place)
        if self._origin is not None and timed.started_at is not None:
            row.start_ms, row.duration_ms = (timed.started_at - self._origin) * 1000, timed.duration_ms
        self._all.append((self._place, row, parent_id))

    def add_note(self, row: Row, note: Event) -> None:
        wait_ms = note.metrics.get("backoff_ms") if row.kind == "wait" else None
        ended_at = None if wait_ms is None else note.ts + wait_ms / 1000
        self.add(row, note.span_id, Timed(started_at=note.ts, ended_at=ended_at))

    def rows(self) -> list[Row]:
        ordered = sorted(self._all, key=itemgetter(0))
        ids = {row.id for _, row, _ in ordered}
        children: dict[str | None, list[Row]] = defaultdict(list)
        for _, row, parent_id in ordered:
            children[parent_id if parent_id in ids else None].append(row)
        placed: dict[int, Row] = {}
        # Whatever the roots do not reach has a cycle of parents, and starts a tree of its own.
        stack = [(row, 0) for row in reversed([*children[None], *(row for _, row, _ in ordered)])]
        while stack:
            row, depth = stack.pop()
            if id(row) not in placed:
                row.depth, placed[id(row)] = depth, row
                if row.id in children:
                    stack += [(child, depth + 1) for child in reversed(children[row.id])]
        return list(placed.values())


def _span_row(span: Span) -> Row:
    label = span.name if span.kind in ("span", "agent") else f"{span.kind} {span.name}"
    return Row(id=span.id, kind="span", label=label, status=span.status, detail=error_line(span.error))


def _step_row(step: Step, has_content: bool) -> Row:
    return Row(
        id=step.id,
        kind=step.kind,
        label=step.name,
        step=step.number or None,
        status=step.status,
        marks=marks_of(step),
        detail=detail_of(step) if has_content else error_line(step.error),
    )


def marks_of(step: Step) -> list[str]:
    """What sets a step apart, in a word or two each."""
    finish = step.reply.finish_reason if step.reply else None
    lone_attempt = step.attempts[0] if len(step.attempts) == 1 and not step.estimated else None
    marks = {
        "reports failure": step.kind == "tool" and step.status == "ok" and reported_failure(step.output),
        "estimated": step.estimated,
        "incomplete": step.incomplete,
        "cut at the token limit": finish == "length",
        "content filtered": finish == "content_filter",
        "inferred": step.inferred,
        "served": step.served_from,
    }
    return _injected(lone_attempt) + [mark for mark, holds in marks.items() if holds]


def _injected(attempt: Attempt | None) -> list[str]:
    return [f"injected {attempt.injected}"] if attempt and attempt.injected else []


def _add_attempts(tree: _Tree, step: Step) -> None:
    for number, attempt in enumerate(step.attempts, 1):
        row = Row(
            id=f"{step.id}.attempt.{number}",
            kind="attempt",
            label=f"attempt {number}",
            step=step.number or None,
            status=attempt.status,
            marks=_injected(attempt),
            detail=error_line(attempt.error),
        )
        tree.add(row, step.id, attempt)
    for number, wait in _unannounced_waits(step):
        row = Row(id=f"{step.id}.wait.{number}", kind="wait", label="wait", step=step.number or None)
        tree.add(row, step.id, wait)


def _unannounced_waits(step: Step) -> Iterator[tuple[int, Timed]]:
    """An SDK that retries by itself writes no event. Its wait is the gap between two attempts."""
    announced = {note.attrs.get("attempt") for note in step.notes if note.type == "retry.scheduled"}
    for number, (failed, retry) in enumerate(pairwise(step.attempts), 1):
        wait = Timed(started_at=failed.ended_at, ended_at=retry.started_at)
        if number not in announced and (wait.duration_ms or 0) >= _SHORTEST_WAIT_MS:
            yield number, wait


def _note_row(note: Event, row_id: str, step: int | None) -> Row:
    if note.type == "retry.scheduled":
        return Row(id=row_id, kind="wait", label="wait", step=step)
    return Row(id=row_id, kind="note", label=describe(note), step=step, warning=note.type in WARNINGS)


def detail_of(step: Step) -> str:
    """One line on what went in and what came out."""
    error = error_line(step.error)
    if step.kind == "llm":
        return error or (_reply_line(step.reply.message) if step.reply else "")
    has_result = step.status == "ok" or step.output is not None
    outcome = error or (excerpt(step.output, _DETAIL_LENGTH) if has_result else "")
    given = "" if step.kind == "io" else f"({arguments_line(step.input)})"
    return f"{given} → {outcome}".lstrip() if outcome else given


def _reply_line(reply: Message) -> str:
    calls = ", ".join(call.name for call in reply.tool_calls)
    parts = (f"calls {calls}" if calls else "", reply.text.strip())
    return excerpt(": ".join(filter(None, parts)), _DETAIL_LENGTH)


def arguments_line(arguments: object) -> str:
    """A call's arguments as they would be typed: `city=Taipei, days=2`."""
    if isinstance(arguments, dict):
        typed = ", ".join(f"{name}={excerpt(value, _DETAIL_LENGTH)}" for name, value in arguments.items())
        return excerpt(typed, _DETAIL_LENGTH)
    return "" if arguments is None else excerpt(arguments, _DETAIL_LENGTH)


def error_line(error: Failure | None) -> str:
    if error is None:
        return ""
    return excerpt(f"{error.type}: {error.message}" if error.message else error.type, _DETAIL_LENGTH)


def shown_status(run: Run, status: str, *, inferred: bool = False) -> str:
    """A step that its run outlived is not running, and an inferred call with no answer may well have run."""
    if status == "running" and run.status != "running":
        return "never finished"
    return "no result" if inferred and status == "cancelled" else status

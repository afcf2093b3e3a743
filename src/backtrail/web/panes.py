"""What is shown beside the waterfall: a step, a span, a note, a message or the run as a whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from backtrail.analysis.diagnosis.evidence import Quotes
from backtrail.analysis.waterfall import Row
from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.findings import Finding, Suspect
from backtrail.model.messages import History, Message, Prompt
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Span, Step
from backtrail.web.opened import RUN_ROW, OpenedRun

_QUOTED_MESSAGES = 3
_SEARCHED_MESSAGES = 500


class Shown(NamedTuple):
    message: Message
    is_new: bool


class Folded(NamedTuple):
    """Messages that an earlier request sent too. The browser fetches them when they are asked for."""

    size: int
    windows: list[tuple[int, int, int]]
    """A pool's number, and a start and a stop in it."""


@dataclass
class Pane:
    opened: OpenedRun
    kind: Literal["run", "step", "span", "note", "message"]
    key: str
    """The query that selects this pane."""
    row: int | None = None
    subject: Step | Span | Event | Message | None = None
    findings: list[Finding] = field(default_factory=list)
    suspect: Suspect | None = None

    @cached_property
    def quotes(self) -> Quotes:
        return Quotes(self.findings)

    @property
    def status(self) -> str:
        return self.opened.status(self.opened.rows[self.row or 0])

    @property
    def happenings(self) -> list[Row]:
        """The attempts, waits and notes directly under this pane's row."""
        rows, start = self.opened.rows, self.row or 0
        inside = rows[start + 1 : start + 1 + self.opened.rows_inside.get(start, 0)]
        own = (row for row in inside if row.depth == rows[start].depth + 1)
        return [row for row in own if row.kind in ("attempt", "wait", "note")]

    def conversation(self, prompt: Prompt) -> Iterator[Shown | Folded]:
        """A request's messages. The new ones, the last one and those that a finding quotes are not folded."""
        history, new = prompt.messages, {id(message) for message in prompt.new_messages}
        size, done = len(history), 0
        for position, message in reversed(list(self._unfolded(history, new))):
            if done < position:
                yield self._fold(history, done, position)
            yield Shown(message, id(message) in new)
            done = position + 1
        if done < size:
            yield self._fold(history, done, size)

    def _unfolded(self, history: History, new: set[int]) -> Iterator[tuple[int, Message]]:
        """From the end, and no further back than needed, so that a whole export takes linear time."""
        unseen, quotable, last = set(new), _QUOTED_MESSAGES * bool(self.quotes), len(history) - 1
        for back, message in enumerate(reversed(history)):
            if id(message) in unseen or back == 0:
                unseen.discard(id(message))
                yield last - back, message
            elif quotable and back < _SEARCHED_MESSAGES:
                if self.quotes.find_in(message.text):
                    quotable -= 1
                    yield last - back, message
            elif not unseen:
                return

    def _fold(self, history: History, start: int, stop: int) -> Folded:
        windows, offset = [], 0
        for pool, window in history.windows:
            if part := window[max(start - offset, 0) : max(stop - offset, 0)]:
                windows.append((self.opened.pool_numbers[id(pool)], part.start, part.stop))
            offset += len(window)
        return Folded(stop - start, windows)


def choose_pane(opened: OpenedRun, query: Mapping[str, str]) -> Pane:
    """The pane that a URL names. By default that of the likeliest suspect, or of the run if all is well."""
    if "step" in query:
        return _step_pane(opened, whole_number(query, "step"))
    if "message" in query:
        return _message_pane(opened, whole_number(query, "message"))
    if "row" in query:
        return _row_pane(opened, query["row"])
    first = next(iter(opened.diagnosis.suspects), None) if opened.has_fault else None
    if first and first.step and opened.step(first.step):
        return _step_pane(opened, first.step)
    if first and first.message_index is not None:
        return _message_pane(opened, first.message_index)
    return _row_pane(opened, RUN_ROW)


def every_pane(opened: OpenedRun) -> Iterator[Pane]:
    """Each pane that a link on the run's pages leads to."""
    yield from (_step_pane(opened, step.number) for step in opened.run.steps)
    yield from (_row_pane(opened, row.id) for row in opened.rows if row.step is None)
    places: list[Finding | Suspect] = [*opened.diagnosis.findings, *opened.diagnosis.suspects]
    indexes = {place.message_index for place in places if place.step is None}
    yield from (_message_pane(opened, index) for index in indexes if index is not None)


def whole_number(query: Mapping[str, str], name: str, default: int = 0) -> int:
    text = query.get(name, "").strip() or str(default)
    if not (text.isdecimal() and len(text) < 10):
        raise BacktrailError(f"{name} must be a whole number, and {text!r} is not.")
    return int(text)


def _step_pane(opened: OpenedRun, number: int) -> Pane:
    step = numbered_step(opened.run, number)
    suspect = next((suspect for suspect in opened.diagnosis.suspects if suspect.step == number), None)
    findings = opened.findings_at.get(number, [])
    return Pane(opened, "step", f"step={number}", opened.row_index[step.id], step, findings, suspect)


def _message_pane(opened: OpenedRun, index: int) -> Pane:
    messages = (line.message for line in opened.run.transcript if line.message.source_index == index)
    diagnosis = opened.diagnosis
    findings = [finding for finding in diagnosis.findings if finding.message_index == index]
    suspect = next((suspect for suspect in diagnosis.suspects if suspect.message_index == index), None)
    return Pane(opened, "message", f"message={index}", None, next(messages, None), findings, suspect)


def _row_pane(opened: OpenedRun, row_id: str) -> Pane:
    if (index := opened.row_index.get(row_id)) is None:
        raise BacktrailError(f"This run has no row {row_id}.")
    if number := opened.rows[index].step:
        return _step_pane(opened, number)
    key, subject = f"row={row_id}", opened.subjects.get(row_id)
    if row_id == RUN_ROW:
        return Pane(opened, "run", key, index, None, opened.findings_at.get(None, []))
    if subject:
        return Pane(opened, "span" if isinstance(subject, Span) else "step", key, index, subject)
    kind, _, position = row_id.partition(".")
    return Pane(opened, "note", key, index, opened.run.notes[int(position)] if kind == "note" else None)

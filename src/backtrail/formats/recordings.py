"""Backtrail's own exports on their way in. They may be joined end to end, damaged, or not ours at all."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec

from backtrail.formats.intake import LAST_SECOND, MALFORMED, Intake, safe_id
from backtrail.formats.limits import check_text
from backtrail.model.events import CALL_EVENTS, Event, check_header, decode_event

_MAX_PIECES = 5_000_000
_MAX_FIGURE = 10**15
_is_type = re.compile(r"[a-z][a-z0-9_.]{0,63}").fullmatch


class _SpanLabels(msgspec.Struct):
    """The labels that readers compute with. Any other may be of any type."""

    name: str = ""
    kind: str = ""


class _CallLabels(_SpanLabels):
    protocol: str = ""
    host: str | None = None
    code: str | None = None
    call_id: str | None = None
    function: str = ""
    status: str = ""
    error_type: str = ""
    http_status: int = 0
    context_window: int | None = None
    attributes: dict[str, Any] = {}


_LABELS: dict[str, type[_SpanLabels]] = {
    "span.start": _SpanLabels,
    **dict.fromkeys(chain(*CALL_EVENTS.values(), ["span.error"]), _CallLabels),
}


def is_header(line: bytes) -> bool:
    return len(line) < 200 and re.search(rb'"format"\s*:\s*"backtrail"', line) is not None


def read(lines: Iterable[tuple[int, bytes]], intake: Intake) -> Iterator[list[Event]]:
    tables: dict[str, dict[str, int]] = {}
    for run_id, group in groupby(checked_events(lines, intake), key=attrgetter("run_id")):
        events = list(group)
        if run_id not in tables and not any(event.type == "run.start" for event in events):
            # The start is what marks a run as imported, so a file cannot be allowed to leave it out.
            first = events[0]
            events.insert(0, Event(first.ts, run_id, first.trace_id, "", None, "run.start", {}))
        try:
            _check_numbering(events, tables.setdefault(run_id, {}))
            yield intake.admit(events)
        except MALFORMED as error:
            intake.report(f"run {run_id}", str(error))


def _check_numbering(events: list[Event], tables: dict[str, int]) -> None:
    """A table is as long as its highest number, which a few bytes could make billions."""
    for event in events:
        if event.type == "content":
            name, first = event.attrs.get("table"), event.attrs.get("first")
            if type(name) is not str or type(first) is not int or first < 0:
                raise ValueError("its content has no valid table and number")
            tables[name] = max(first, tables.get(name, 0))
    if sum(tables.values()) > _MAX_PIECES:
        raise ValueError(f"its content is numbered past {_MAX_PIECES:,}")


def checked_events(lines: Iterable[tuple[int, bytes]], intake: Intake) -> Iterator[Event]:
    """The events of numbered lines, with harmless ids. They are not redacted yet."""
    last: Event | None = None
    for number, line in lines:
        if is_header(line):
            check_header(line, "it")
            last = None
            continue
        try:
            yield (last := _event(line))
        except ValueError as error:
            intake.report(f"line {number}", str(error))
            if last:
                # A run with a hole must not pass for one that can be replayed.
                ids = (last.run_id, last.trace_id, last.span_id, None)
                yield Event(last.ts, *ids, "recording.gap", metrics={"lost_events": 1})


def _event(line: bytes) -> Event:
    check_text(line)
    event = decode_event(line)
    if not _is_type(event.type):
        raise ValueError("the event's type is not a dotted name")
    if not 0 <= event.ts < LAST_SECOND:
        raise ValueError("the event's time is not in seconds since 1970")
    if labels := _LABELS.get(event.type):
        msgspec.convert(event.attrs, labels)
    if event.type in _LABELS and not all(abs(figure) < _MAX_FIGURE for figure in event.metrics.values()):
        raise ValueError("a metric is out of range")
    event.run_id = safe_id(event.run_id)
    event.trace_id = event.trace_id and safe_id(event.trace_id, 32)
    event.span_id = event.span_id and safe_id(event.span_id)
    event.parent_id = event.parent_id and safe_id(event.parent_id)
    return event

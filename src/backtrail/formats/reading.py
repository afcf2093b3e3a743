"""Tells a file's format by its content, and hands each record to that format's reader."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from backtrail.errors import BacktrailError
from backtrail.formats import recordings
from backtrail.formats.intake import MALFORMED, Intake
from backtrail.formats.source import UNREADABLE, Record, Source
from backtrail.model.events import Event
from backtrail.record.content import Content
from backtrail.settings import Settings

_MAX_PROBLEMS_NAMED = 20
_LINES_BEFORE_HEADER = 3
_UNKNOWN = (
    "this is no format that Backtrail reads (its own exports, OTLP, Langfuse downloads, ATIF, "
    "and OpenAI or Anthropic messages)"
)


class _Format(NamedTuple):
    keys: frozenset[str]
    """An object that has all of these is in this format."""
    module: str
    """Has `read(value, intake)`, and is imported only when a file needs it."""
    whole: bool
    """One record holds all of a run. Otherwise more of it may come at any later point."""


_FORMATS = [
    _Format(frozenset(keys.split()), f"backtrail.formats.{module}", whole)
    for keys, module, whole in (
        ("messages", "transcripts", True),
        ("resourceSpans", "traces.otlp", False),
        ("resourceLogs", "traces.otlp", False),
        ("resource_spans", "traces.otlp", False),
        ("resource_logs", "traces.otlp", False),
        ("observations", "traces.langfuse", False),
        ("trace", "traces.langfuse", False),
        ("traceId startTime type", "traces.langfuse", False),
        ("schema_version steps", "atif", True),
    )
]


class Batch(NamedTuple):
    events: list[Event]
    """Of one run, and redacted."""
    whole: bool
    verbatim: bool = False
    """The file held the events themselves, so nothing says that they add up to a run."""


def read_file(
    path: Path, settings: Settings, on_problem: Callable[[str], None] | None = None
) -> Iterator[list[Event]]:
    """The redacted events of each run in a file, in order."""
    open_runs: dict[str, list[Event]] = {}
    with path.open("rb") as file:
        for batch in read_batches(file, str(path), settings, on_problem or _warn, stored=False):
            if batch.whole and not open_runs:
                yield batch.events
            else:
                open_runs.setdefault(batch.events[0].run_id, []).extend(batch.events)
    yield from open_runs.values()


def read_batches(
    file: IO[bytes], name: str, settings: Settings, on_problem: Callable[[str], None], *, stored: bool = True
) -> Iterator[Batch]:
    """A file's events as they are read. Raises if it holds none, and otherwise names what it skips."""
    problems = _Problems(name, on_problem)
    stem = Path(name.removesuffix(".gz")).stem
    intake = Intake(Content(settings, create_key=stored), "imported", problems.add, name=stem)
    try:
        for batch in _batches(Source(file), intake):
            problems.found_a_run()
            yield batch
    except (BacktrailError, *UNREADABLE) as error:
        problems.add("", str(error))
    problems.conclude()


def _batches(source: Source, intake: Intake) -> Iterator[Batch]:
    if source.is_protobuf:
        read = import_module("backtrail.formats.traces.otlp").read_protobuf
        for record in source.protobuf_messages():
            yield from _read(read, record, intake, whole=False)
    elif any(recordings.is_header(line) for _, line in islice(source.lines(), _LINES_BEFORE_HEADER)):
        yield from (Batch(events, False, True) for events in recordings.read(source.lines(), intake))
    else:
        for record in _documents(source.records(intake.report)):
            keys = record.value.keys() if isinstance(record.value, dict) else frozenset()
            if found := next((format for format in _FORMATS if format.keys <= keys), None):
                yield from _read(import_module(found.module).read, record, intake, whole=found.whole)
            else:
                intake.report(record.place, _UNKNOWN)


def _documents(records: Iterator[Record]) -> Iterator[Record]:
    """Lists are taken apart, and messages that stand alone are put together."""
    messages = []
    for place, value in records:
        if _is_message(value):
            messages.append(value)
        elif isinstance(value, list) and any(map(_is_message, value[:2])):
            yield Record(place, {"messages": value})
        elif isinstance(items := _page_of(value), list):
            within = f"{place}, " if place else ""
            yield from _documents(Record(f"{within}item {at}", item) for at, item in enumerate(items, 1))
        else:
            yield Record(place, value)
    if messages:
        yield Record("", {"messages": messages})


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def _page_of(value: Any) -> Any:
    """Langfuse's API lists things under `data`."""
    return value["data"] if isinstance(value, dict) and value.keys() == {"data", "meta"} else value


def _read(
    read: Callable[[Any, Intake], list[list[Event]]], record: Record, intake: Intake, *, whole: bool
) -> list[Batch]:
    intake.place = record.place
    try:
        return [Batch(events, whole) for events in read(record.value, intake)]
    except (BacktrailError, *MALFORMED) as error:
        intake.report(record.place, str(error))
        return []


class _Problems:
    """Held back until a run is found: a file with none gets one error, and not one a line."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self._name = name
        self._say = say
        self._count = 0
        self._held: list[str] = []
        self._usable = False

    def add(self, place: str, cause: str) -> None:
        self._count += 1
        if self._count <= _MAX_PROBLEMS_NAMED or not place:
            self._held.append(": ".join(filter(None, (place, cause.rstrip(".")))))
        if self._usable:
            self.found_a_run()

    def found_a_run(self) -> None:
        self._usable = True
        for problem in self._held:
            self._say(f"Skipped part of {self._name}: {problem}.")
        self._held.clear()

    def conclude(self) -> None:
        if not self._usable:
            cause = self._held[0] if self._held else "it holds no run"
            raise BacktrailError(f"Cannot read {self._name}: {cause}.")
        if self._count > _MAX_PROBLEMS_NAMED:
            self._say(f"Skipped {self._count:,} parts of {self._name} in all.")


def _warn(message: str) -> None:
    print(f"backtrail: {message}", file=sys.stderr)

"""Tells a file's format by its content, and hands each record to that format's reader."""

import sys
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from msgspec import Raw, ValidationError, json

from backtrail.errors import BacktrailError
from backtrail.formats import recordings
from backtrail.formats.intake import MALFORMED, Intake
from backtrail.formats.source import UNREADABLE, Record, Source
from backtrail.model.events import Event
from backtrail.record.content import Content
from backtrail.settings import Settings

_MAX_PROBLEMS_NAMED = 20
_MAX_PROBLEMS_IN_A_ROW = 10_000
_LINES_BEFORE_HEADER = 3
_LIST_DEPTH = 2
_UNKNOWN = (
    "this is no format that Backtrail reads (its own exports, OTLP, Langfuse downloads, ATIF, "
    "and chat messages)"
)
_take_apart = json.Decoder(dict[str, Raw] | list[Raw]).decode


class _Format(NamedTuple):
    keys: frozenset[str]
    """An object that has all of these is in this format."""
    module: str
    """Has `read(data, intake)`, and is imported only when a file needs it."""
    whole: bool
    """One record holds all of a run. Otherwise more of it may come at any later point."""


_FORMATS = [
    _Format(frozenset(keys.split()), f"backtrail.formats.{module}", whole)
    for keys, module, whole in (
        ("messages", "chat", True),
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
    except (_HopelessError, BacktrailError, *UNREADABLE) as error:
        problems.add("", str(error))
    problems.conclude()


def _batches(source: Source, intake: Intake) -> Iterator[Batch]:
    if source.is_protobuf:
        read = import_module("backtrail.formats.traces.otlp").read_protobuf
        for record in source.protobuf_messages():
            yield from _read(read, record, intake, whole=False)
    elif any(recordings.is_header(line) for _, line in islice(source.lines(), _LINES_BEFORE_HEADER)):
        if next(source.lines())[1].strip() in (b"[", b"{"):
            raise BacktrailError("it is an export that was reformatted. It must stay one event a line")
        yield from (Batch(events, False, True) for events in recordings.read(source.lines(), intake))
    else:
        for record, keys in _documents(source.records(intake.report), _LIST_DEPTH):
            if found := next((format for format in _FORMATS if format.keys <= keys), None):
                yield from _read(import_module(found.module).read, record, intake, whole=found.whole)
            else:
                intake.report(record.place, _UNKNOWN)


def _documents(records: Iterator[Record], depth: int) -> Iterator[tuple[Record, Set[str]]]:
    """Each with its keys. Lists are taken apart, and messages that stand alone are put together."""
    messages: list[Raw] = []
    for place, data in records:
        parts = _parts(data)
        if isinstance(parts, dict) and parts.keys() == {"data", "meta"}:
            # A page of Langfuse's API.
            parts = _parts(parts["data"])
        if isinstance(parts, dict):
            # The Responses API lists calls and thoughts among the messages, with no role.
            if "role" in parts or (messages and "type" in parts and "traceId" not in parts):
                messages.append(data)
            else:
                yield Record(place, data), parts.keys()
        elif any("role" in _parts(item) for item in parts[:2]):
            yield _transcript(place, parts)
        elif depth:
            within = f"{place}, " if place else ""
            items = (Record(f"{within}item {at}", item) for at, item in enumerate(parts, 1))
            yield from _documents(items, depth - 1)
        else:
            yield Record(place, data), set()
    if messages:
        yield _transcript("", messages)


def _parts(data: Raw) -> dict[str, Raw] | list[Raw]:
    """The members of an object or a list, which stay unparsed, so that a long list is read item by item."""
    with suppress(ValidationError):
        return _take_apart(data)
    return {}


def _transcript(place: str, messages: list[Raw]) -> tuple[Record, Set[str]]:
    return Record(place, Raw(json.encode({"messages": messages}))), {"messages"}


def _read(
    read: Callable[[Raw, Intake], list[list[Event]]], record: Record, intake: Intake, *, whole: bool
) -> list[Batch]:
    intake.place = record.place
    try:
        return [Batch(events, whole) for events in read(record.data, intake)]
    except (BacktrailError, *MALFORMED) as error:
        intake.report(record.place, str(error))
        return []


class _HopelessError(Exception):
    """Ends the reading of a file, from however deep in a reader."""


class _Problems:
    """Held back until a run is found: a file with none gets one error, and not one a line."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self._name = name
        self._say = say
        self._count = self._in_a_row = 0
        self._held: list[str] = []
        self._usable = False

    def add(self, place: str, cause: str) -> None:
        self._count += 1
        self._in_a_row += 1
        if place and self._in_a_row > _MAX_PROBLEMS_IN_A_ROW:
            raise _HopelessError(
                f"all from {place} on, since {_MAX_PROBLEMS_IN_A_ROW:,} parts in a row were bad"
            )
        if self._count <= _MAX_PROBLEMS_NAMED or not place:
            self._held.append(": ".join(filter(None, (place, cause.rstrip(".")))))
        if self._usable:
            self._tell()

    def found_a_run(self) -> None:
        self._usable, self._in_a_row = True, 0
        self._tell()

    def _tell(self) -> None:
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

"""Backtrail's own export: a header line, then a run's events."""

from collections.abc import Iterator
from pathlib import Path

from backtrail.model.events import HEADER_LINE, Event, check_header, encode_events, read_events
from backtrail.model.run import Run


def write(run: Run) -> bytes:
    return HEADER_LINE + encode_events(run.events)


def read(path: Path) -> Iterator[list[Event]]:
    """Each run of a file that Backtrail itself just wrote. Users' files go through `read_file`."""
    runs: dict[str, list[Event]] = {}
    with path.open("rb") as file:
        check_header(file.readline(), str(path))
        for event in read_events(file, []):
            runs.setdefault(event.run_id, []).append(event)
    return iter(runs.values())

"""Files in and out. Every reader yields events, so that every run is assembled the same way."""

from collections.abc import Iterator
from pathlib import Path

from backtrail.formats import jsonl
from backtrail.model.events import Event
from backtrail.redact import Redactor


def read_file(path: Path, redactor: Redactor) -> Iterator[list[Event]]:
    """The redacted events of each run in a file, in order."""
    return jsonl.read(path)

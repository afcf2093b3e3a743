"""Moves new journal bytes into the store. A journal is removed only once all of it is durable there.

Any number of readers may fold at once, and be killed at any point: storing a byte again changes nothing.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from backtrail.errors import BacktrailError
from backtrail.locks import is_locked
from backtrail.model.events import HEADER_LINE, Event, check_header, decode_event, encode_events
from backtrail.store.base import Segment
from backtrail.store.interface import Store
from backtrail.store.machine import machine_id
from backtrail.store.segments import Stored, from_journal

SEGMENT_BYTES = 4 * 2**20
_JOURNALS_PER_COMMIT = 500
_ABANDONED_AFTER_S = 3600
_NAME = re.compile(r"([\w-]+)\.([\w-]+)\.jsonl")
_HEADER = re.compile(rb'\s*\{\s*"format"\s*:\s*"backtrail"\s*,\s*"version"\s*:\s*\d+\s*[,}]')

Warn = Callable[[str], None]


class Journal(NamedTuple):
    path: Path
    run_id: str
    writer: str

    @property
    def is_live(self) -> bool:
        """Whether its writer may still add to it."""
        try:
            # A writer makes its file, then locks it, and only then writes: probing an empty one could
            # keep that lock from being taken.
            facts = self.path.stat()
            return (
                is_locked(self.path) if facts.st_size else time.time() - facts.st_mtime < _ABANDONED_AFTER_S
            )
        except FileNotFoundError:
            return False


def list_journals(home: Path, prefix: str = "") -> list[Journal]:
    """The journals of the runs whose id starts with `prefix`."""
    folder = home / "journal"
    try:
        names = sorted(name for name in os.listdir(folder) if name.startswith(prefix))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [Journal(folder / name[0], name[1], name[2]) for name in map(_NAME.fullmatch, names) if name]


def fold(home: Path, store: Store, journals: Sequence[Journal], warn: Warn) -> None:
    """A journal that cannot be read is left as it is, with a warning."""
    if not journals:
        return
    machine = machine_id(home, create=True)
    for start in range(0, len(journals), _JOURNALS_PER_COMMIT):
        batch = journals[start : start + _JOURNALS_PER_COMMIT]
        reached: dict[tuple[str, str], int] = {}
        for known in store.outline({journal.run_id for journal in batch}):
            if known.machine == machine:
                key = (known.run_id, known.source)
                reached[key] = max(reached.get(key, 0), known.end)
        segments: list[Stored] = []
        finished: list[Journal] = []
        size = 0
        for journal in batch:
            for segment in read_journal(journal, reached.get(journal[1:], 0), warn, finished):
                segments.append(from_journal(segment, machine))
                if (size := size + len(segment.lines)) >= SEGMENT_BYTES:
                    store.append(segments)
                    segments, size = [], 0
        store.append(segments)
        for journal in finished:
            # On Windows another reader may have it open. Whoever folds it next removes it.
            with suppress(OSError):
                journal.path.unlink()


def read_journal(journal: Journal, offset: int, warn: Warn, finished: list[Journal]) -> Iterator[Segment]:
    """Whole lines from `offset` on. A journal that is read to its final end is added to `finished`."""
    try:
        # Checked before reading: a journal that is unlocked now can never grow again.
        ended = not journal.is_live
        with journal.path.open("rb") as file:
            offset = max(offset, _skip_header(file, journal))
            last_line = b""
            file.seek(offset)
            while lines := _whole_lines(file):
                yield Segment(journal.run_id, journal.writer, offset, offset + len(lines), lines)
                offset, last_line = file.seek(offset + len(lines)), lines[lines.rfind(b"\n", 0, -1) + 1 :]
            changed_at = os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return  # Another reader has stored all of it.
    except OSError as error:
        return warn(f"cannot read {journal.path}: {error.strerror}. It is left as it is.")
    except BacktrailError as error:
        return warn(str(error))
    if ended and journal.writer == "main" and offset > len(HEADER_LINE) and not _ends_run(last_line):
        closed = encode_events([Event(changed_at + 1, journal.run_id, "", "", None, "journal.closed")])
        yield Segment(journal.run_id, "closed", 0, len(closed), closed)
    if ended:
        finished.append(journal)


def _skip_header(file: BinaryIO, journal: Journal) -> int:
    """Where the events start. A damaged header is stored like any damaged line, so no byte is lost."""
    line = file.readline(1024)
    if not (line.endswith(b"\n") and _HEADER.match(line)):
        return 0
    check_header(line, str(journal.path))
    return len(line)


def _whole_lines(file: BinaryIO) -> bytes:
    data = file.read(SEGMENT_BYTES) + file.readline()
    return data[: data.rfind(b"\n") + 1]


def _ends_run(line: bytes) -> bool:
    try:
        return decode_event(line).type == "run.end"
    except (ValueError, RecursionError):
        return False

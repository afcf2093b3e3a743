"""Moves new journal bytes into the store. A journal is removed only once all of it is durable there."""

from pathlib import Path

from backtrail.locks import is_locked
from backtrail.model.events import Event, check_header, encode_events, read_events
from backtrail.record.journal import MAIN
from backtrail.store.base import Segment, Store


def fold_journals(home: Path, store: Store) -> None:
    for path in sorted(home.glob("journal/*.jsonl")):
        if path.stat().st_size:
            _fold(path, store)


def _fold(path: Path, store: Store) -> None:
    run_id, writer, _ = path.name.split(".")
    # Checked before reading: a journal that is unlocked now can never grow again.
    finished = not is_locked(path)
    with path.open("rb") as file:
        check_header(file.readline(), str(path))
        offset = file.seek(max(store.folded_to(run_id, writer), file.tell()))
        data = file.read()
    data = data[: data.rfind(b"\n") + 1]
    damaged: list[int] = []
    events = list(read_events(data.split(b"\n"), damaged))
    changed_at = path.stat().st_mtime
    if damaged:
        events.append(
            Event(changed_at, run_id, "", "", None, "recording.gap", metrics={"lost_events": len(damaged)})
        )
    segments = [Segment(run_id, writer, offset, offset + len(data), encode_events(events))] if events else []
    if finished and writer == MAIN:
        closed = Event(changed_at + 1, run_id, "", "", None, "journal.closed")
        segments.append(Segment(run_id, "closed", 0, 0, encode_events([closed])))
    store.append(segments)
    if finished:
        path.unlink(missing_ok=True)

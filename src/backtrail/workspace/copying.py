"""Copies a data folder's SQLite store into ClickHouse. It can be stopped and run again."""

from backtrail.errors import BacktrailError
from backtrail.store.clickhouse import ClickHouseStore
from backtrail.store.machine import machine_id
from backtrail.store.tallies import Cell
from backtrail.workspace import Workspace
from backtrail.workspace.indexing import Progress
from backtrail.workspace.tombstones import KEY_PREFIX

_BATCH_SEGMENTS = 2000
_BATCH_BYTES = 32 * 2**20


def copy_store(source: Workspace, target: Workspace, progress: Progress) -> int:
    """Return how many runs had something to copy. They are left pending in `target`."""
    source.fold()
    if not source.store.size_bytes():
        raise BacktrailError(f"There is no SQLite store in {source.settings.home}.")
    store = target.store
    assert isinstance(store, ClickHouseStore)
    cursor = f"copied from {machine_id(source.settings.home_path, create=True)}"
    if not (position := store.state(cursor)):
        if not store.size_bytes():
            store.set_state("utc_offset_s", str(source.store.utc_offset_s()))
        # Only now: a run that is pruned from the source later has been copied, and counts as itself.
        cells = source.store.rows(f"SELECT {', '.join(Cell._fields)} FROM history")
        store.add_history(cursor, [Cell(*cell) for cell in cells])
    for key, erased in source.store.rows("SELECT key, value FROM state WHERE key LIKE ?", [f"{KEY_PREFIX}%"]):
        store.set_state(key, erased)
    seq = int(position or 0)
    ((total,),) = source.store.rows("SELECT count(*) FROM segments WHERE seq > ?", [seq])
    done, run_ids = 0, set[str]()
    while segments := source.store.stored_after(seq, _BATCH_SEGMENTS, _BATCH_BYTES):
        store.append(segments)
        store.set_state(cursor, str(seq := segments[-1].seq))
        run_ids.update(segment.run_id for segment in segments)
        progress(done := done + len(segments), total)
    return len(run_ids)

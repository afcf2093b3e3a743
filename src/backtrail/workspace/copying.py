"""Copies a data folder's SQLite store into ClickHouse. It can be stopped and run again."""

from backtrail.errors import BacktrailError
from backtrail.store import tombstones
from backtrail.store.clickhouse import ClickHouseStore
from backtrail.store.machine import machine_id
from backtrail.store.tallies import Cell
from backtrail.workspace import Workspace

_BATCH_SEGMENTS = 2000
_BATCH_BYTES = 32 * 2**20


def copy_store(source: Workspace, target: Workspace) -> int:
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
    store.set_states(source.store.states_under(tombstones.PREFIX))
    seq, run_ids = int(position or 0), set[str]()
    ((total,),) = source.store.rows("SELECT count(DISTINCT run_id) FROM segments WHERE seq > ?", [seq])
    with target.progress("copying", total) as advance:
        while segments := source.store.stored_after(seq, _BATCH_SEGMENTS, _BATCH_BYTES):
            store.append(segments)
            store.set_state(cursor, str(seq := segments[-1].seq))
            advance(len(new := {segment.run_id for segment in segments} - run_ids))
            run_ids |= new
    return len(run_ids)

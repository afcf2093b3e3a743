"""Deletes runs without a transaction. The intent is stored first, and whoever comes next carries it out."""

import time
from collections.abc import Collection, Sequence

from xxhash import xxh3_64_hexdigest

from backtrail.jsontext import dumps, loads
from backtrail.store.base import StoreUnavailableError
from backtrail.store.clickhouse.connection import Connection
from backtrail.store.interface import Store

_INTENT = "deleting "
# The rows go last. An indexer that writes one after that finds no segment, and takes its row back.
_RUN_TABLES = {"hot_segments": "run_id", "cold_segments": "run_id", "pending": "run_id", "run_rows": "id"}
_PLACE = "run_id, source, start, stop"
_ABANDONED_AFTER_S = 3600
_SCRUB_WAIT_S = 600


class Deleter:
    def __init__(self, store: Store, db: Connection) -> None:
        self._store = store
        self._db = db

    def delete(self, run_ids: Sequence[str], *, remember: bool) -> None:
        from backtrail.store.tallies import lasting_cells

        self._finish_all()
        if not run_ids:
            return
        cells = lasting_cells(self._store, self._store.among("runs.id", run_ids)) if remember else []
        # Two who prune the same runs at once write the same batch, which counts once.
        key = _INTENT + xxh3_64_hexdigest(dumps([sorted(run_ids), remember]))
        self._store.set_state(key, intent := dumps([run_ids, cells]).decode())
        self._finish(key, intent)

    def remove(self, run_ids: Collection[str]) -> None:
        for table, column in _RUN_TABLES.items():
            chosen = self._store.among(column, run_ids)
            self._db.command(f"DELETE FROM {self._db.layout.local(table)} WHERE {chosen.text}", chosen.params)

    def reclaim(self, *, scrub: bool) -> None:
        from backtrail.store.clickhouse.days import drop_stale_tallies

        self._finish_all()
        self._drop_abandoned_marks()
        drop_stale_tallies(self._db)
        if not self._db.in_process:
            long_silent = f"startsWith(key, 'crew ') AND changed_at < {int(time.time()) - _ABANDONED_AFTER_S}"
            self._db.command(f"DELETE FROM {self._db.layout.local('state')} WHERE {long_silent}")
        for table in (*_RUN_TABLES, "day_cells"):
            self._db.command(f"ALTER TABLE {self._db.layout.local(table)} APPLY DELETED MASK")
        if scrub:
            self._wait_for_old_parts()

    def _finish_all(self) -> None:
        for key, intent in self._store.states_under(_INTENT).items():
            self._finish(key, intent)

    def _finish(self, key: str, intent: str) -> None:
        run_ids, cells = loads(intent)
        self._db.insert_cells("history_cells", key.removeprefix(_INTENT), cells)
        self.remove(run_ids)
        self._store.set_state(key, "")

    def _drop_abandoned_marks(self) -> None:
        """Those of a writer that died between its two inserts, and whose segments never came again."""
        abandoned = self._db.rows(
            f"SELECT {_PLACE}, time, 1 FROM pending FINAL "
            f"WHERE NOT done AND noted_at < now() - {_ABANDONED_AFTER_S} "
            f"AND ({_PLACE}) NOT IN (SELECT {_PLACE} FROM segments)"
        )
        self._db.insert("pending", (*_PLACE.split(", "), "time", "done"), abandoned)

    def _wait_for_old_parts(self) -> None:
        """A mutation writes new parts, and the server removes the old ones in its own time."""
        old = f"SELECT table, name FROM {self._db.layout.parts('clusterAllReplicas')} AND NOT active"
        waiting, deadline = set(self._db.rows(old)), time.monotonic() + _SCRUB_WAIT_S
        while waiting := waiting.intersection(self._db.rows(old)):
            if time.monotonic() > deadline:
                raise StoreUnavailableError(f"{self._db.address} has not yet removed its old files.")
            time.sleep(0.2)

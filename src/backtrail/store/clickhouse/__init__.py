"""The store of a fleet: ClickHouse, shared by any number of stateless processes.

There are no transactions. Instead every write can be repeated, and the steps of each change are ordered
so that whoever comes next completes one that was interrupted.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from backtrail.jsontext import dumps, loads
from backtrail.store.base import StoreUnavailableError
from backtrail.store.clickhouse.connection import Connection
from backtrail.store.clickhouse.schema import MIGRATIONS
from backtrail.store.interface import AnyWords, Label, Sql, Store, Table, WordsOf, check_version
from backtrail.store.labels import mark_for
from backtrail.store.segments import Stored

if TYPE_CHECKING:
    from backtrail.store.entries import Entry
    from backtrail.store.tallies import Cell

_PLACE = ("run_id", "source", "start", "stop")
_SEGMENT_COLUMNS = (*_PLACE, "time", "machine", "keys", "lines")
_RUN_TABLES = {"run_rows": "id", "pending": "run_id", "hot_segments": "run_id", "cold_segments": "run_id"}
_SETTLE_S = 30
"""A segment is numbered when its insert starts. After this long, no lower number can still appear."""
_ABANDONED_AFTER_S = 3600
_SCRUB_WAIT_S = 600


class ClickHouseStore(Store):
    def __init__(self, url: str) -> None:
        self._db = Connection(url)
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def append(self, segments: Sequence[Stored]) -> None:
        new = {_place(segment): segment for segment in segments}
        for known in self.outline({segment.run_id for segment in segments}):
            new.pop(_place(known), None)
        # The marks go first. One without its segment is harmless, and the reverse would never be indexed.
        self._db.insert("pending", (*_PLACE, "time"), [(*place, s.time) for place, s in new.items()])
        rows = [(*place, s.time, s.machine, s.keys, s.lines) for place, s in new.items()]
        self._db.insert("hot_segments", _SEGMENT_COLUMNS, rows)

    def outline(self, run_ids: Collection[str]) -> list[Stored]:
        return self._segments(self.among("run_id", run_ids), lines=False) if run_ids else []

    def read(self, run_ids: Collection[str]) -> Iterator[list[Stored]]:
        by_run: dict[str, list[Stored]] = {run_id: [] for run_id in run_ids}
        for segment in self._segments(self.among("run_id", run_ids)) if run_ids else ():
            by_run[segment.run_id].append(segment)
        return filter(None, by_run.values())

    def stored_after(self, seq: int, limit: int, max_bytes: int) -> list[Stored]:
        settled = f"toUnixTimestamp64Nano(now64(9)) - {0 if self._db.in_process else _SETTLE_S * 10**9}"
        rows = self.rows(
            f"SELECT seq, stop - start, run_id FROM segments WHERE seq > ? AND seq < {settled} "
            "ORDER BY seq LIMIT ?",
            [seq, limit],
        )
        sizes = accumulate((size for _, size, _ in rows), initial=0)
        if not (rows := [row for row, before in zip(rows, sizes, strict=False) if before < max_bytes]):
            return []
        runs = self.among("run_id", {run_id for _, _, run_id in rows})
        return self._segments(Sql(f"{runs.text} AND seq > ? AND seq <= ?", [*runs.params, seq, rows[-1][0]]))

    def state(self, key: str) -> str | None:
        rows = self.rows("SELECT value FROM state WHERE key = ? ORDER BY changed_at DESC LIMIT 1", [key])
        return rows[0][0] if rows else None

    def set_state(self, key: str, value: str) -> None:
        self._db.insert("state", ("key", "value"), [(key, value)])

    def pending(self, among: Collection[str] | None = None) -> list[tuple[str, float]]:
        chosen = Sql("1") if among is None else self.among("run_id", among)
        return self.rows(
            f"SELECT run_id, min(time) AS first FROM pending FINAL WHERE {chosen.text} AND NOT done "
            "GROUP BY run_id ORDER BY first DESC, run_id DESC",
            chosen.params,
        )

    def index(self, entries: Sequence["Entry"]) -> None:
        rows = [_row_of(entry) for entry in entries]
        self._db.insert("run_rows", list(rows[0]), [list(row.values()) for row in rows])
        run_ids = {entry.row["id"] for entry in entries}
        self._hide_moved(run_ids)
        if erased := run_ids.difference(segment.run_id for segment in self.outline(run_ids)):
            self._remove(erased)
        done = [
            (*_place(s), s.time, 1) for entry in entries for s in entry.segments if s.run_id not in erased
        ]
        self._db.insert("pending", (*_PLACE, "time", "done"), done)

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._db.rows(sql, params)

    def source(self, child: str | None = None) -> str:
        return "run_rows AS runs FINAL" + f" ARRAY JOIN {child}" * bool(child)

    def among(self, column: str, values: Collection[str]) -> Sql:
        return Sql(f"{column} IN ?", [tuple(values)]) if values else Sql("0")

    def narrow(
        self, labels: Sequence[Label], hints: Sequence[Label], words: AnyWords, since: float | None
    ) -> list[Sql]:
        conditions = [Sql(f"has(runs.marks, {mark_for(label)})") for label in labels]
        if words:
            choices = " OR ".join(" AND ".join(f"has(words, {word})" for word in hashes) for hashes in words)
            # In a query of its own, since under FINAL the index of words rules little out.
            found = f"SELECT time, id FROM run_rows WHERE time >= ? AND ({choices})"
            conditions.append(Sql(f"(runs.time, runs.id) IN ({found})", [since or 0]))
        return conditions

    def has_step(self, condition: Sql, since: float | None) -> Sql:
        found = f"SELECT runs.id FROM {self.source('steps')} WHERE runs.time >= ? AND {condition.text}"
        return Sql(f"runs.id IN ({found})", [since or 0, *condition.params])

    def sample(self, one_in: int) -> Sql:
        return Sql("cityHash64(runs.time) % ? = 0", [one_in])

    def tallied(self) -> tuple[Sql, Sql | None]:
        from backtrail.store.clickhouse.days import tallied

        return tallied(self, self._db)

    def query(self, sql: str) -> Table:
        from backtrail.store.clickhouse.user_queries import run_query

        return run_query(self._db, sql)

    def is_hot(self) -> Sql:
        return Sql("runs.id IN (SELECT run_id FROM hot_segments)")

    def freeze(self, run_ids: Collection[str]) -> None:
        chosen = self.among("run_id", run_ids)
        self._db.command(
            f"INSERT INTO cold_segments SELECT * FROM hot_segments WHERE {chosen.text}", chosen.params
        )
        # By number, so that a segment that has only just arrived is not deleted uncopied.
        copied = tuple(
            seq for (seq,) in self.rows(f"SELECT seq FROM cold_segments WHERE {chosen.text}", chosen.params)
        )
        if copied:
            hot = self._db.layout.local("hot_segments")
            self._db.command(f"DELETE FROM {hot} WHERE {chosen.text} AND seq IN ?", [*chosen.params, copied])

    def delete(self, run_ids: Collection[str], words_of: WordsOf, *, remember: bool = False) -> None:
        self._finish_deleting()
        self.set_state("deleting", dumps([sorted(run_ids), remember]).decode())
        self._finish_deleting()

    def add_history(self, batch: str, cells: Sequence["Cell"]) -> None:
        """Adding the same batch again changes nothing."""
        from backtrail.store.clickhouse.days import insert_cells

        insert_cells(self._db, "history_cells", batch, cells)

    def reclaim(self, *, scrub: bool = False) -> None:
        from backtrail.store.clickhouse.days import drop_stale_tallies

        self._finish_deleting()
        self._drop_abandoned_marks()
        drop_stale_tallies(self._db)
        for table in (*_RUN_TABLES, "day_cells"):
            self._db.command(f"ALTER TABLE {self._db.layout.local(table)} APPLY DELETED MASK")
        if scrub:
            self._wait_for_old_parts()

    def size_bytes(self) -> int:
        tables = "table NOT LIKE 'state%'"
        sql = f"SELECT sum(bytes_on_disk) FROM {self._parts('cluster')} AND active AND {tables}"
        return int(self.rows(sql)[0][0])

    def close(self) -> None:
        self._db.client.close()

    def _migrate(self) -> None:
        layout = self._db.layout
        version = 0
        if self.rows("SELECT 1 FROM system.tables WHERE database = ? AND name = 'state'", [layout.database]):
            self._db.client.database = layout.database
            version = int(self.state("format") or 0)
        check_version(version, len(MIGRATIONS), self._db.address)
        # Asked first, since a user who was given a database may not be allowed to create one.
        if not (version or self.rows("SELECT 1 FROM system.databases WHERE name = ?", [layout.database])):
            self._db.command(f"CREATE DATABASE IF NOT EXISTS `{layout.database}`{layout.on_cluster}")
        self._db.client.database = layout.database
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            for statement in migration(layout):
                self._db.command(statement)
            if number == 1:
                self.set_state("utc_offset_s", str(time.localtime().tm_gmtoff))
            self.set_state("format", str(number))

    def _segments(self, condition: Sql, *, lines: bool = True) -> list[Stored]:
        place = ", ".join(_PLACE)
        columns = f"{place}, {'lines' if lines else repr('')} AS body, time, machine, keys, seq"
        rows = self._db.rows(
            f"SELECT {columns} FROM segments WHERE {condition.text} ORDER BY seq LIMIT 1 BY {place}",
            condition.params,
            column_formats={"body": "bytes", "keys": "bytes"},
        )
        return [Stored(*row[:5], time=row[5], machine=row[6], keys=row[7], seq=row[8]) for row in rows]

    def _hide_moved(self, run_ids: Collection[str]) -> None:
        """Rows are sorted by time, so a run whose start has moved has an old row that replaces nothing."""
        chosen = self.among("id", run_ids)
        rows = self.rows(
            f"SELECT id, time, day, segments FROM run_rows WHERE {chosen.text} ORDER BY segments, time",
            chosen.params,
        )
        latest = {run_id: (at, segments) for run_id, at, _, segments in rows}
        old = {(id, at, day, latest[id][1], 1) for id, at, day, _ in rows if at != latest[id][0]}
        self._db.insert("run_rows", ("id", "time", "day", "segments", "moved"), list(old))

    def _finish_deleting(self) -> None:
        from backtrail.store.tallies import lasting_cells

        if not (intent := self.state("deleting")):
            return
        run_ids, remember = loads(intent)
        batch = xxh3_64_hexdigest(intent.encode())
        if remember and not self.rows("SELECT 1 FROM history_cells WHERE batch = ? LIMIT 1", [batch]):
            self.add_history(batch, lasting_cells(self, self.among("runs.id", run_ids)))
        self._remove(run_ids)
        self.set_state("deleting", "")

    def _remove(self, run_ids: Collection[str]) -> None:
        for table, column in _RUN_TABLES.items():
            chosen = self.among(column, run_ids)
            self._db.command(f"DELETE FROM {self._db.layout.local(table)} WHERE {chosen.text}", chosen.params)

    def _drop_abandoned_marks(self) -> None:
        """Those of a writer that died between its two inserts, and whose segments never came again."""
        place = ", ".join(_PLACE)
        abandoned = self.rows(
            f"SELECT {place}, time, 1 FROM pending FINAL "
            f"WHERE NOT done AND noted_at < now() - {_ABANDONED_AFTER_S} "
            f"AND ({place}) NOT IN (SELECT {place} FROM segments)"
        )
        self._db.insert("pending", (*_PLACE, "time", "done"), abandoned)

    def _wait_for_old_parts(self) -> None:
        """A mutation writes new parts, and the server removes the old ones in its own time."""
        old = f"SELECT table, name FROM {self._parts('clusterAllReplicas')} AND NOT active"
        waiting, deadline = set(self.rows(old)), time.monotonic() + _SCRUB_WAIT_S
        while waiting := waiting.intersection(self.rows(old)):
            if time.monotonic() > deadline:
                raise StoreUnavailableError(f"{self._db.address} has not yet removed its old files.")
            time.sleep(0.2)

    def _parts(self, across: str) -> str:
        layout = self._db.layout
        parts = f"{across}('{layout.cluster}', system.parts)" if layout.cluster else "system.parts"
        return f"{parts} WHERE database = '{layout.database}'"


def _place(segment: Stored) -> tuple[str, str, int, int]:
    return segment.run_id, segment.source, segment.offset, segment.end


def _row_of(entry: "Entry") -> dict[str, Any]:
    from backtrail.store.entries import CHILDREN

    row = entry.row | {
        "marks": [mark_for(Label(*label)) for label in entry.children["labels"]],
        "words": sorted(entry.words),
        # Of two rows of one run, the one that was derived from more of it is kept.
        "segments": len(entry.segments),
    }
    for child, row_type in CHILDREN.items():
        columns = list(zip(*entry.children[child], strict=True)) or [()] * len(row_type._fields)
        row |= {f"{child}.{field}": column for field, column in zip(row_type._fields, columns, strict=True)}
    return row

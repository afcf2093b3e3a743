"""The store of a fleet: ClickHouse, shared by any number of stateless processes.

There are no transactions. Instead every write can be repeated, and the steps of each change are ordered
so that whoever comes next completes one that was interrupted.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from backtrail.store.clickhouse.connection import Connection
from backtrail.store.clickhouse.deleting import Deleter
from backtrail.store.clickhouse.schema import MIGRATIONS
from backtrail.store.interface import (
    AnyWords,
    Label,
    Sql,
    Store,
    Table,
    Wanted,
    WordsOf,
    check_version,
    starting_with,
)
from backtrail.store.labels import mark_for
from backtrail.store.segments import Stored
from backtrail.store.tombstones import erased_among

if TYPE_CHECKING:
    from backtrail.store.entries import Entry
    from backtrail.store.tallies import Cell

_PLACE = ("run_id", "source", "start", "stop")
_SEGMENT_COLUMNS = (*_PLACE, "time", "machine", "keys", "lines")
_SETTLE_S = 30
"""A segment is numbered when its insert starts. After this long, no lower number can still appear."""
_SLOW_INSERT_S = _SETTLE_S / 2
_HEARTBEAT_S = 10
_SILENT_AFTER_S = 30
_HELD_BACK_S = _SETTLE_S + _SILENT_AFTER_S + 30
"""Time for a segment to settle, for a leader who has just left to be missed, and for the next to send."""
_NOW_NS = "toUnixTimestamp64Nano(now64(9))"
_AGE_S = "now() - toDateTime(max(changed_at))"
"""Of a key of the state, by the database's clock."""


class ClickHouseStore(Store):
    def __init__(self, url: str) -> None:
        self._db = Connection(url)
        self._deleter = Deleter(self, self._db)
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def append(self, segments: Sequence[Stored]) -> None:
        run_ids = {segment.run_id for segment in segments}
        run_ids -= erased_among(self, run_ids)
        new = {_place(segment): segment for segment in segments if segment.run_id in run_ids}
        for known in self.outline(run_ids):
            new.pop(_place(known), None)
        # The marks go first. One without its segment is harmless, and the reverse would never be indexed.
        self._db.insert("pending", (*_PLACE, "time"), [(*place, s.time) for place, s in new.items()])
        rows = [(*place, s.time, s.machine, s.keys, s.lines) for place, s in new.items()]
        started = time.monotonic()
        self._db.insert("hot_segments", _SEGMENT_COLUMNS, rows)
        if time.monotonic() - started > _SLOW_INSERT_S:
            self._renumber(new)
        if erased_meanwhile := erased_among(self, {segment.run_id for segment in new.values()}):
            self._deleter.delete(sorted(erased_meanwhile), remember=False)
            self.reclaim(scrub=True)

    def outline(self, run_ids: Collection[str]) -> list[Stored]:
        return self._segments(self.among("run_id", run_ids), lines=False) if run_ids else []

    def read(self, run_ids: Collection[str]) -> Iterator[list[Stored]]:
        by_run: dict[str, list[Stored]] = {run_id: [] for run_id in run_ids}
        for segment in self._segments(self.among("run_id", run_ids)) if run_ids else ():
            by_run[segment.run_id].append(segment)
        return filter(None, by_run.values())

    def stored_after(self, seq: int, limit: int, max_bytes: int) -> list[Stored]:
        settled = f"{_NOW_NS} - {0 if self._db.in_process else _SETTLE_S * 10**9}"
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

    def states(self, keys: Sql) -> dict[str, str]:
        latest = "SELECT key, argMax(value, changed_at) AS latest FROM state"
        return dict(self.rows(f"{latest} WHERE {keys.text} GROUP BY key HAVING latest != ''", keys.params))

    def set_states(self, values: Mapping[str, str]) -> None:
        self._db.insert("state", ("key", "value"), list(values.items()))

    def share(self, member: str, keys: Sequence[str]) -> list[str]:
        if self._db.in_process:
            return list(keys)
        # A key goes to the member with the highest hash of both, so one that comes or goes moves no key
        # among the others.
        own, crew = f"crew indexing {member}", starting_with("key", "crew indexing ")
        heard = f"SELECT key, {_AGE_S} FROM state WHERE {crew.text} GROUP BY key"
        ages_s = dict(self.rows(heard, crew.params))
        if ages_s.get(own, _HEARTBEAT_S) >= _HEARTBEAT_S:
            self.set_state(own, "working")
        members = {own, *(name for name, age_s in ages_s.items() if age_s < _SILENT_AFTER_S)}
        return [key for key in keys if max(members, key=partial(_claim, key)) == own]

    def leads(self, member: str, job: str) -> bool:
        if self._db.in_process:
            return True
        key = f"leader {xxh3_64_hexdigest(job.encode())}"
        heard = f"SELECT argMax(value, changed_at), {_AGE_S} FROM state WHERE key = ?"
        ((leader, age_s),) = self.rows(heard, [key])
        if age_s >= (_HEARTBEAT_S if leader == member else _SILENT_AFTER_S):
            # Of several who step in at once, the last to write stays.
            self.set_state(key, member)
            leader = self.state(key)
        return bool(leader == member)

    def holds_back(self, member: str, after_seq: int) -> bool:
        recent = f"seq > ? AND seq > {_NOW_NS} - {_HELD_BACK_S * 10**9}"
        sql = f"SELECT 1 FROM hot_segments WHERE machine = ? AND {recent} LIMIT 1"
        return not self._db.in_process and bool(self.rows(sql, [member, after_seq]))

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
            self._deleter.remove(erased)
        done = [
            (*_place(s), s.time, 1) for entry in entries for s in entry.segments if s.run_id not in erased
        ]
        self._db.insert("pending", (*_PLACE, "time", "done"), done)

    def versions(self) -> list[tuple[int, str]]:
        return self.rows("SELECT DISTINCT version, models FROM run_rows")

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._db.rows(sql, params)

    def source(self, child: str | None = None) -> str:
        return "run_rows AS runs FINAL" + f" ARRAY JOIN {child}" * bool(child)

    def among(self, column: str, values: Collection[object]) -> Sql:
        return Sql(f"{column} IN ?", [tuple(values)]) if values else Sql("0")

    def narrow(
        self, labels: Sequence[Label], hints: Sequence[Label], words: AnyWords, since: float | None
    ) -> list[Sql]:
        conditions = [Sql(f"has(runs.marks, {mark_for(label)})") for label in labels]
        if words:
            choices = " OR ".join(map(_having, words))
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

    def delete(
        self, run_ids: Sequence[str], words_of: WordsOf, *, up_to: int | None = None, remember: bool = False
    ) -> list[str]:
        self._deleter.delete(run_ids := self.unchanged(run_ids, up_to), remember=remember)
        return run_ids

    def add_history(self, batch: str, cells: Sequence["Cell"]) -> None:
        """Adding the same batch again changes nothing."""
        self._db.insert_cells("history_cells", batch, cells)

    def reclaim(self, *, scrub: bool = False) -> None:
        self._deleter.reclaim(scrub=scrub)

    def size_bytes(self) -> int:
        tables = "table NOT LIKE 'state%'"
        sql = f"SELECT sum(bytes_on_disk) FROM {self._db.layout.parts('cluster')} AND active AND {tables}"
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

    def _renumber(self, places: Collection[tuple[str, str, int, int]]) -> None:
        """Give segments new numbers, since a cursor may have passed theirs while they were on the way."""
        columns, chosen = ", ".join(_SEGMENT_COLUMNS), self.among(f"({', '.join(_PLACE)})", places)
        copies = f"SELECT {columns} FROM hot_segments WHERE {chosen.text}"
        self._db.command(f"INSERT INTO hot_segments ({columns}) {copies}", chosen.params)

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


def _claim(key: str, member: str) -> int:
    return xxh3_64_intdigest(f"{member} {key}".encode())


def _having(wanted: Wanted) -> str:
    # A run that an older release indexed has no wording, and stays a candidate.
    phrases = (f"(wording = '' OR position(wording, unhex('{phrase.hex()}')))" for phrase in wanted.phrases)
    return " AND ".join([*(f"has(words, {word})" for word in wanted.hashes), *phrases])


def _place(segment: Stored) -> tuple[str, str, int, int]:
    return segment.run_id, segment.source, segment.offset, segment.end


def _row_of(entry: "Entry") -> dict[str, Any]:
    from backtrail.store.entries import CHILDREN

    row = entry.row | {
        "marks": [mark_for(Label(*label)) for label in entry.children["labels"]],
        "words": sorted(entry.words),
        "wording": entry.wording,
        # Of two rows of one run, the one that was derived from more of it is kept.
        "segments": len(entry.segments),
    }
    for child, row_type in CHILDREN.items():
        columns = list(zip(*entry.children[child], strict=True)) or [()] * len(row_type._fields)
        row |= {f"{child}.{field}": column for field, column in zip(row_type._fields, columns, strict=True)}
    return row

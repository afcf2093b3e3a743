"""The default store: one SQLite file in the data folder."""

import shutil
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zstandard

from backtrail.jsontext import dumps
from backtrail.store import queries
from backtrail.store.base import StoreUnwritableError
from backtrail.store.interface import AnyWords, Label, Sql, Store, Table, Wanted, WordsOf, all_of, storable
from backtrail.store.labels import word_for
from backtrail.store.segments import Stored
from backtrail.store.sqlite import bodies
from backtrail.store.sqlite.database import Database
from backtrail.store.tombstones import erased_among

if TYPE_CHECKING:
    from backtrail.store.entries import Entry

_SPARSE = 10


class SqliteStore(Store):
    def __init__(self, home: Path) -> None:
        self._db = Database(home / "store.db")

    def snapshot(self) -> AbstractContextManager[object]:
        return self._db.read()

    def append(self, segments: Sequence[Stored]) -> None:
        if not segments:
            return
        compressor = zstandard.ZstdCompressor(bodies.ARRIVAL_LEVEL, write_checksum=True)
        packed = [compressor.compress(segment.lines) for segment in segments]
        with self._db.write() as connection:
            erased = erased_among(self, {segment.run_id for segment in segments})
            for segment, body in zip(segments, packed, strict=True):
                identity = (segment.run_id, segment.source, segment.offset, segment.end)
                known = "SELECT 1 FROM segments WHERE (run_id, source, start, stop) = (?, ?, ?, ?)"
                if segment.run_id in erased or connection.execute(known, identity).fetchone():
                    continue
                connection.execute(
                    "INSERT INTO segments (run_id, source, start, stop, time, machine, keys, body, place) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)",
                    (*identity, segment.time, segment.machine, segment.keys, bodies.save(connection, body)),
                )
                connection.execute(
                    "INSERT INTO pending VALUES (?, ?) "
                    "ON CONFLICT DO UPDATE SET time = min(time, excluded.time)",
                    (segment.run_id, segment.time),
                )

    def outline(self, run_ids: Collection[str]) -> list[Stored]:
        return [row.segment() for row in self._segment_rows(self.among("run_id", run_ids))]

    def read(self, run_ids: Collection[str]) -> Iterator[list[Stored]]:
        # Cold runs share bodies with their neighbours in time.
        unpack = lru_cache(maxsize=1)(zstandard.decompress)
        for run_id in run_ids:
            with self._db.read() as connection:
                rows = self._segment_rows(Sql("run_id = ?", [run_id]))
                segments = list(bodies.load(connection, rows, unpack))
            if segments:
                yield segments

    def stored_after(self, seq: int, limit: int, max_bytes: int) -> list[Stored]:
        segments = []
        with self._db.read() as connection:
            for segment in bodies.load(connection, self._segment_rows(Sql("seq > ?", [seq]), limit)):
                segments.append(segment)
                if (max_bytes := max_bytes - len(segment.lines)) <= 0:
                    break
        return segments

    def states(self, keys: Sql) -> dict[str, str]:
        return dict(self.rows(f"SELECT key, value FROM state WHERE {keys.text}", keys.params))

    def set_states(self, values: Mapping[str, str]) -> None:
        with self._db.write() as connection:
            connection.executemany("DELETE FROM state WHERE key = ?", ([key] for key in values))
            connection.executemany("INSERT INTO state VALUES (?, ?)", (i for i in values.items() if i[1]))

    def pending(self, among: Collection[str] | None = None) -> list[tuple[str, float]]:
        condition = Sql("1") if among is None else self.among("run_id", among)
        sql = f"SELECT run_id, time FROM pending WHERE {condition.text} ORDER BY time DESC, run_id DESC"
        return self.rows(sql, condition.params)

    def index(self, entries: Sequence["Entry"]) -> None:
        from backtrail.store.sqlite.derived import replace_rows

        with self._db.write() as connection:
            current = [entry for entry in entries if self._settle(connection, entry)]
            replace_rows(self, connection, current)

    def versions(self) -> list[tuple[int, str]]:
        # From each to the next in the index, where DISTINCT would read all of it.
        return self.rows(
            """WITH RECURSIVE found(at) AS (
                SELECT min(version) FROM run_rows UNION ALL
                SELECT (SELECT min(version) FROM run_rows WHERE version > at) FROM found WHERE at NOTNULL
            ) SELECT at, (SELECT models FROM run_rows WHERE version = at) FROM found WHERE at NOTNULL"""
        )

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._db.read() as connection:
            return connection.execute(sql, list(map(storable, params))).fetchall()

    def source(self, child: str | None = None) -> str:
        # CROSS JOIN keeps the runs, which the filters narrow, as the outer loop.
        joined = f" CROSS JOIN {child}_of AS {child} ON {child}.run = runs.key" if child else ""
        return f"run_rows AS runs{joined}"

    def among(self, column: str, values: Collection[object]) -> Sql:
        return Sql(f"{column} IN (SELECT value FROM json_each(?))", [dumps(storable(tuple(values))).decode()])

    def narrow(
        self, labels: Sequence[Label], hints: Sequence[Label], words: AnyWords, since: float | None
    ) -> list[Sql]:
        # The word index finds candidates for every filter, so none needs an index of its own.
        has_label = "EXISTS (SELECT 1 FROM labels_of WHERE (run, kind, value) = (runs.key, ?, ?))"
        conditions = [Sql(has_label, label) for label in labels]
        required = list(map(word_for, (*labels, *hints)))
        if words or required:
            choices = [_having(wanted, required, since) for wanted in words or [Wanted(())]]
            found = " UNION ".join(choice.text for choice in choices)
            conditions.insert(0, Sql(f"runs.key IN ({found})", all_of(choices).params))
        return conditions

    def has_step(self, condition: Sql, since: float | None) -> Sql:
        steps = "steps_of AS steps WHERE steps.run = runs.key"
        return Sql(f"EXISTS (SELECT 1 FROM {steps} AND {condition.text})", condition.params)

    def sample(self, one_in: int) -> Sql:
        # Keys count up, and a plain stride could fall in step with agents that take turns.
        if one_in < _SPARSE:
            return Sql("runs.key * 2654435761 % 4294967296 < ?", [2**32 // one_in])
        # Naming one key in each stride spares a pass over the whole table.
        strides = (
            "SELECT min(key) FROM run_rows UNION ALL "
            f"SELECT start + {one_in} FROM strides WHERE start < (SELECT max(key) FROM run_rows)"
        )
        keys = f"SELECT start + start * 2654435761 % 4294967291 % {one_in} FROM strides"
        return Sql(f"runs.key IN (WITH RECURSIVE strides(start) AS ({strides}) {keys})")

    def tallied(self) -> tuple[Sql, Sql | None]:
        return Sql("1"), None

    def complement(self, condition: Sql, within: Sql) -> Sql | None:
        matching = queries.count(self, condition)
        others = all_of([within, Sql(f"NOT coalesce({condition.text}, 0)", condition.params)])
        keys = [key for (key,) in queries.select(self, "runs.key", others, f"LIMIT {matching}")]
        return self.among("runs.key", keys) if len(keys) < matching else None

    def query(self, sql: str) -> Table:
        from backtrail.store.sqlite.user_queries import run_query

        with self._db.read():
            return run_query(self._db.open_for_reading(), sql)

    def is_hot(self) -> Sql:
        return Sql("EXISTS (SELECT 1 FROM segments WHERE run_id = runs.id AND NOT cold)")

    def freeze(self, run_ids: Collection[str]) -> None:
        chosen = self.among("run_id", run_ids)
        hot = Sql(f"{chosen.text} AND NOT cold", chosen.params)
        # A body at a time, so that no other writer waits for long.
        for group in bodies.in_groups(sorted(self._segment_rows(hot), key=lambda row: (row.body, row.place))):
            numbers = ", ".join(str(row.seq) for row in group)
            with self._db.write() as connection:
                bodies.repack(connection, self._segment_rows(Sql(f"seq IN ({numbers})")), bodies.COLD_LEVEL)
                connection.execute(f"UPDATE segments SET cold = 1 WHERE seq IN ({numbers})")

    def delete(
        self, run_ids: Sequence[str], words_of: WordsOf, *, up_to: int | None = None, remember: bool = False
    ) -> list[str]:
        from backtrail.store.sqlite.derived import add_cells, delete_rows
        from backtrail.store.tallies import lasting_cells

        # A run that was never listed has no word in the index, and need not be read.
        indexed = queries.select(self, "runs.id", self.among("runs.id", run_ids), "ORDER BY runs.key")
        words = words_of([run_id for (run_id,) in indexed])
        with self._db.write() as connection:
            run_ids = self.unchanged(run_ids, up_to)
            if remember:
                add_cells(connection, "history", lasting_cells(self, self.among("runs.id", run_ids)))
            delete_rows(self, connection, run_ids, words)
            chosen = self.among("run_id", run_ids)
            shared = {row.body for row in self._segment_rows(chosen)}
            for table in ("segments", "pending"):
                connection.execute(f"DELETE FROM {table} WHERE {chosen.text}", chosen.params)
            bodies.drop_unused(connection, shared)
            for body in shared:
                if others := self._segment_rows(Sql("body = ?", [body])):
                    bodies.repack(connection, others, bodies.COLD_LEVEL)
        return run_ids

    def reclaim(self, *, scrub: bool = False) -> None:
        if not self._db.path.exists():
            return
        self._db.shrink()
        # Trying anyway would fill the disk, and pause every recording on it.
        if scrub and shutil.disk_usage(self._db.path).free < (size := self.size_bytes()):
            raise StoreUnwritableError(
                f"Rewriting {self._db.path} needs {size // 2**20 + 1:,} MB of free space."
            )
        # A deleted word leaves a marker in the index until the parts of the index are merged.
        deleted = int(self.state("deleted_since_merge") or 0)
        if scrub or deleted * 10 > self.rows("SELECT count(*) FROM run_rows")[0][0]:
            with self._db.write() as connection:
                connection.execute("INSERT INTO words (words) VALUES ('optimize')")
                self.set_state("deleted_since_merge", "")
            if scrub:
                self._db.rebuild()
            else:
                self._db.shrink()

    def size_bytes(self) -> int:
        size = 0
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                size += Path(f"{self._db.path}{suffix}").stat().st_size
        return size

    def close(self) -> None:
        self._db.close()

    def _segment_rows(self, condition: Sql, limit: int = -1) -> list[bodies.Row]:
        columns = ", ".join(bodies.Row._fields)
        sql = f"SELECT {columns} FROM segments WHERE {condition.text} ORDER BY seq LIMIT ?"
        return list(map(bodies.Row._make, self.rows(sql, [*condition.params, limit])))

    def _settle(self, connection: sqlite3.Connection, entry: "Entry") -> bool:
        """Mark a run as indexed, and pack it if it has ended. False if the entry must not be kept."""
        run_id = entry.row["id"]
        rows = self._segment_rows(Sql("run_id = ?", [run_id]))
        if len(rows) != len(entry.segments):
            # It was deleted meanwhile, or it grew, and somebody else may have indexed all of it by now.
            return bool(self.pending([run_id]))
        connection.execute("DELETE FROM pending WHERE run_id = ?", (run_id,))
        if entry.row["status"] != "running":
            bodies.pack_run(connection, rows)
        return True


def _having(wanted: Wanted, label_words: Iterable[int], since: float | None) -> Sql:
    """A query for the keys of the runs that may have these words."""
    conditions = [Sql("words MATCH ?", [tokens([*wanted.hashes, *label_words])])]
    if since is not None:
        first_key = "SELECT min(key) FROM run_rows INDEXED BY runs_by_time WHERE time >= ?"
        conditions.append(Sql(f"rowid >= ({first_key})", [since]))
    if wanted.phrases:
        # A run that an older release indexed has no wording, and stays a candidate.
        holds = " AND ".join(["instr(wording, ?)"] * len(wanted.phrases))
        lacking = f"SELECT 1 FROM wordings WHERE run = words.rowid AND NOT ({holds})"
        conditions.append(Sql(f"NOT EXISTS ({lacking})", wanted.phrases))
    condition = all_of(conditions)
    return Sql(f"SELECT rowid FROM words WHERE {condition.text}", condition.params)


def tokens(hashes: Iterable[int]) -> str:
    """Hashes as the words of the full-text index."""
    return " ".join(map("%x".__mod__, hashes))

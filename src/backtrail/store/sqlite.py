"""The default store: one SQLite file."""

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from backtrail.model.events import Event, decode_events
from backtrail.model.findings import Diagnosis
from backtrail.model.run import REHEARSALS, Run
from backtrail.settings import make_home
from backtrail.store.base import RunQuery, RunSummary, Segment, Store, summarize

_SCHEMA = """
CREATE TABLE IF NOT EXISTS segments (
    run_id TEXT, source TEXT, offset INTEGER, end INTEGER, lines BLOB, UNIQUE (run_id, source, offset));
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, stale INTEGER, sort_time REAL, summary TEXT);
CREATE INDEX IF NOT EXISTS runs_by_time ON runs (sort_time);
"""


class SqliteStore(Store):
    def __init__(self, home: Path) -> None:
        make_home(home)
        self._db = sqlite3.connect(home / "store.sqlite", timeout=30)
        self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;" + _SCHEMA)

    def append(self, segments: Sequence[Segment]) -> None:
        with self._db:
            for segment in segments:
                row = (
                    segment.run_id,
                    segment.source,
                    segment.offset,
                    segment.end,
                    zstandard.compress(segment.lines),
                )
                if self._db.execute("INSERT OR IGNORE INTO segments VALUES (?, ?, ?, ?, ?)", row).rowcount:
                    self._db.execute(
                        "INSERT INTO runs VALUES (?, 1, ?, NULL) ON CONFLICT DO UPDATE SET stale = 1",
                        (segment.run_id, time.time()),
                    )

    def folded_to(self, run_id: str, source: str) -> int:
        query = "SELECT coalesce(max(end), 0) FROM segments WHERE run_id = ? AND source = ?"
        return int(self._db.execute(query, (run_id, source)).fetchone()[0])

    def events(self, run_id: str) -> list[Event]:
        rows = self._db.execute("SELECT lines FROM segments WHERE run_id = ? ORDER BY rowid", (run_id,))
        return [event for (lines,) in rows for event in decode_events(zstandard.decompress(lines))]

    def ids_with_prefix(self, prefix: str, limit: int) -> list[str]:
        query = "SELECT id FROM runs WHERE id >= ? AND id < ? LIMIT ?"
        return [id for (id,) in self._db.execute(query, (prefix, prefix + "\uffff", limit))]

    def stale(self) -> list[str]:
        return [id for (id,) in self._db.execute("SELECT id FROM runs WHERE stale")]

    def index(self, runs: Sequence[tuple[Run, Diagnosis]]) -> None:
        rows = [
            (run.started_at, msgspec.json.encode(summarize(run, found)).decode(), run.id)
            for run, found in runs
        ]
        with self._db:
            self._db.executemany(
                "UPDATE runs SET stale = 0, sort_time = coalesce(?, sort_time), summary = ? WHERE id = ?",
                rows,
            )

    def summaries(self, query: RunQuery) -> list[RunSummary]:
        conditions: list[tuple[str, Any]] = [
            (f"summary ->> '{field}' = ?", getattr(query, field))
            for field in ("name", "status", "session_id", "user_id", "origin", "parent_run_id")
        ]
        conditions += [("sort_time >= ?", query.since), ("sort_time < ?", query.until)]
        conditions += [("? IN (SELECT value FROM json_each(summary, '$.tags'))", tag) for tag in query.tags]
        conditions += [("summary ->> 'origin' != ?", origin) for origin in REHEARSALS if not query.origin]
        conditions = [(sql, value) for sql, value in conditions if value is not None]
        rows = self._db.execute(
            f"SELECT summary FROM runs WHERE {' AND '.join(sql for sql, _ in conditions)} "
            "ORDER BY sort_time DESC LIMIT ? OFFSET ?",
            [*(value for _, value in conditions), query.limit or -1, query.offset],
        )
        return [msgspec.json.decode(summary, type=RunSummary) for (summary,) in rows]

    def close(self) -> None:
        self._db.close()

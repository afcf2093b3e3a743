"""Caps on what forks spend on live model calls, kept across all their processes."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from backtrail.model.formatting import count
from backtrail.settings import Settings

if TYPE_CHECKING:
    import sqlite3

_PATIENCE_S = 60


class Ledger(msgspec.Struct):
    """One row in a SQLite file, whose locks work between processes on every system."""

    path: str
    max_calls: int | None = None
    max_cost_usd: float | None = None

    def create(self) -> None:
        with self._transaction() as database:
            database.execute("CREATE TABLE spent AS SELECT 0 AS calls, 0.0 AS cost_usd")

    def cap_reached(self, *, or_count_call: bool = False) -> str | None:
        """Why no more calls may start."""
        with self._transaction() as database:
            calls, cost_usd = database.execute("SELECT * FROM spent").fetchone()
            if self.max_calls is not None and calls >= self.max_calls:
                return f"Stopped at the cap of {count(self.max_calls, 'model call')}."
            if self.max_cost_usd is not None and cost_usd >= self.max_cost_usd:
                return f"Stopped at the cap of ${self.max_cost_usd:g}."
            if or_count_call:
                database.execute("UPDATE spent SET calls = calls + 1")
            return None

    def add_cost(self, cost_usd: float) -> None:
        with self._transaction() as database:
            database.execute("UPDATE spent SET cost_usd = cost_usd + ?", [cost_usd])

    @contextmanager
    def _transaction(self) -> Iterator["sqlite3.Connection"]:
        import sqlite3

        with closing(sqlite3.connect(self.path, timeout=_PATIENCE_S)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("BEGIN IMMEDIATE")
            yield database


def price_of(model: str, metrics: dict[str, Any], settings: Settings) -> float | None:
    from backtrail.analysis.pricing import price_run
    from backtrail.model.messages import Usage
    from backtrail.model.run import Run, Step

    usage = Usage(*map(metrics.get, Usage.__struct_fields__))
    step = Step(id="", kind="llm", name=model, status="ok", usage=usage, started_at=time.time())
    price_run(Run(id="", trace_id="", steps=[step]), settings)
    return step.cost_usd

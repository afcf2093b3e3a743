"""The tallies of past days, kept under a stamp of the day's rows: any change to those makes them stale."""

import time
from contextlib import suppress

from backtrail.store.base import StoreUnwritableError
from backtrail.store.clickhouse.connection import Connection
from backtrail.store.interface import DAY_S, Sql, Store
from backtrail.store.tallies import Cell, daily_cells


def tallied(store: Store, db: Connection) -> tuple[Sql, Sql | None]:
    """Tally the past days that need it. Today changes too often, and is always read from its rows."""
    stamps = _stamps(db)
    known = {batch for (batch,) in db.rows("SELECT DISTINCT batch FROM day_cells WHERE dimension = 'all'")}
    today = (time.time() + store.utc_offset_s()) // DAY_S
    with suppress(StoreUnwritableError):
        for day, stamp in stamps.items():
            if day < today and stamp not in known:
                # The marker is for a day of rehearsals alone, which has no other cell.
                marker = Cell(day, "", "all", "", "", 0, 0)
                cells = daily_cells(store, Sql("runs.day = ?", [day])) or [marker]
                db.insert_cells("day_cells", stamp, cells)
                known.add(stamp)
    others = tuple(day for day, stamp in stamps.items() if stamp not in known)
    current = store.among("batch", known.intersection(stamps.values()))
    return Sql(f"{current.text} AND amount != 0", current.params), Sql(
        "runs.day IN ?", [others]
    ) if others else None


def drop_stale_tallies(db: Connection) -> None:
    current = ("", *_stamps(db).values())
    db.command(f"DELETE FROM {db.layout.local('day_cells')} WHERE batch NOT IN ?", [current])


def _stamps(db: Connection) -> dict[int, str]:
    sql = "SELECT day, count(), toUnixTimestamp64Micro(max(indexed_at)) FROM run_rows GROUP BY day"
    return {day: f"{day} {rows} {latest}" for day, rows, latest in db.rows(sql)}

"""Compressed bodies. Each segment names the body that holds its lines, and their place in it.

A segment arrives as a body of its own. A finished run is packed into one, and cold runs into shared ones.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import zstandard

from backtrail.errors import BacktrailError
from backtrail.store.segments import Stored

ARRIVAL_LEVEL, RUN_LEVEL, COLD_LEVEL = 3, 6, 12
BODY_BYTES = 4 * 2**20
"""Before compression. Reading any segment means decompressing all of its body."""


class Row(NamedTuple):
    """Of the table `segments`."""

    run_id: str
    source: str
    start: int
    stop: int
    time: float
    machine: str
    keys: bytes
    seq: int
    body: int
    place: int
    cold: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def segment(self, lines: bytes = b"") -> Stored:
        return Stored(*self[:4], lines, time=self.time, machine=self.machine, keys=self.keys, seq=self.seq)


def load(
    connection: sqlite3.Connection,
    rows: Iterable[Row],
    unpack: Callable[[bytes], bytes] = zstandard.decompress,
) -> Iterator[Stored]:
    """The segments of these rows, with their lines."""
    open_body, data = None, b""
    for row in rows:
        if row.body != open_body:
            (packed,) = connection.execute("SELECT data FROM bodies WHERE id = ?", (row.body,)).fetchone()
            try:
                open_body, data = row.body, unpack(packed)
            except zstandard.ZstdError:
                raise BacktrailError(f"The stored body of run {row.run_id} is damaged.") from None
        yield row.segment(data[row.place : row.place + row.size])


def save(connection: sqlite3.Connection, packed: bytes) -> int | None:
    return connection.execute("INSERT INTO bodies (data) VALUES (?)", (packed,)).lastrowid


def pack_run(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Join the small bodies of a run that is not cold."""
    sizes: Counter[int] = Counter()
    for row in rows:
        sizes[row.body] += row.size
    small = {body for body, size in sizes.items() if size < BODY_BYTES}
    if len(small) > 1 and not any(row.cold for row in rows):
        repack(connection, [row for row in rows if row.body in small], RUN_LEVEL)


def repack(connection: sqlite3.Connection, rows: Sequence[Row], level: int) -> None:
    """Put these segments in as few new bodies as will hold them."""
    compressor = zstandard.ZstdCompressor(level, write_checksum=True)
    for group in in_groups(rows):
        body = save(connection, compressor.compress(b"".join(s.lines for s in load(connection, group))))
        places = accumulate((row.size for row in group), initial=0)
        connection.executemany(
            "UPDATE segments SET body = ?, place = ? WHERE seq = ?",
            [(body, place, row.seq) for row, place in zip(group, places, strict=False)],
        )
    drop_unused(connection, {row.body for row in rows})


def drop_unused(connection: sqlite3.Connection, bodies: Iterable[int]) -> None:
    connection.executemany(
        "DELETE FROM bodies WHERE id = ? AND NOT EXISTS (SELECT 1 FROM segments WHERE body = bodies.id)",
        [(body,) for body in bodies],
    )


def in_groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Each fills about one body. Rows that follow each other in a body stay together."""
    group: list[Row] = []
    size = 0
    for row in rows:
        if size >= BODY_BYTES and row.body != group[-1].body:
            yield group
            group, size = [], 0
        group.append(row)
        size += row.size
    if group:
        yield group

"""Compressed bodies. Each segment names the body that holds its lines, and their place in it.

A segment arrives as a body of its own. A finished run is packed into one, and cold runs into shared ones.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import zstandard

from backtrail.errors import BacktrailError
from backtrail.store.segments import Stored

ARRIVAL_LEVEL, RUN_LEVEL, COLD_LEVEL = 3, 6, 12
BODY_BYTES = 4 * 2**20
"""Before compression. Reading any segment means decompressing all of its body."""

COLUMNS = "run_id, source, start, stop, time, machine, keys, seq, body, place"
Row = tuple[Any, ...]


def outline(row: Row) -> Stored:
    run_id, source, start, stop, time, machine, keys, seq, *_ = row
    return Stored(run_id, source, start, stop, b"", time=time, machine=machine, keys=keys, seq=seq)


def load(connection: sqlite3.Connection, rows: Iterable[Row]) -> Iterator[Stored]:
    """The segments of rows of `COLUMNS`, with their lines."""
    open_body, data = None, b""
    for row in rows:
        segment, (body, place) = outline(row), row[-2:]
        if body != open_body:
            (packed,) = connection.execute("SELECT data FROM bodies WHERE id = ?", (body,)).fetchone()
            try:
                open_body, data = body, zstandard.decompress(packed)
            except zstandard.ZstdError:
                raise BacktrailError(f"The stored body of run {segment.run_id} is damaged.") from None
        segment.lines = data[place : place + segment.end - segment.offset]
        yield segment


def save(connection: sqlite3.Connection, packed: bytes) -> int | None:
    return connection.execute("INSERT INTO bodies (data) VALUES (?)", (packed,)).lastrowid


def repack(connection: sqlite3.Connection, rows: Sequence[Row], level: int) -> None:
    """Put these segments in as few new bodies as will hold them."""
    compressor = zstandard.ZstdCompressor(level, write_checksum=True)
    for group in _groups(load(connection, rows)):
        body = save(connection, compressor.compress(b"".join(segment.lines for segment in group)))
        place = 0
        for segment in group:
            connection.execute(
                "UPDATE segments SET body = ?, place = ? WHERE seq = ?", (body, place, segment.seq)
            )
            place += len(segment.lines)
    drop_unused(connection, {row[-2] for row in rows})


def drop_unused(connection: sqlite3.Connection, bodies: Iterable[int]) -> None:
    connection.executemany(
        "DELETE FROM bodies WHERE id = ? AND NOT EXISTS (SELECT 1 FROM segments WHERE body = bodies.id)",
        [(body,) for body in bodies],
    )


def _groups(segments: Iterable[Stored]) -> Iterator[list[Stored]]:
    group: list[Stored] = []
    size = 0
    for segment in segments:
        group.append(segment)
        if (size := size + len(segment.lines)) >= BODY_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group

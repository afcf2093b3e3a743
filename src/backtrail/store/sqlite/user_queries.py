"""Runs a user's SQL on a connection that cannot write, under rules that allow nothing but reading."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from backtrail.errors import BacktrailError
from backtrail.store.interface import ONLY_SELECT, VIEWS_HINT, Table

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_STEPS_BETWEEN_SIGNALS = 100_000


def run_query(connection: sqlite3.Connection, sql: str) -> Table:
    """The connection is closed once the rows have been read."""
    rows = _execute(connection, sql)
    return Table(next(rows), rows)


def _execute(connection: sqlite3.Connection, sql: str) -> Iterator[tuple[Any, ...]]:
    """The names of the columns, and then the rows."""
    with closing(connection):
        # The first use of these declares a table, which the rules would take for a write.
        connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')")
        # A read-only connection could still write other files, through ATTACH and VACUUM INTO.
        connection.set_authorizer(_authorize)
        # Python notices Ctrl-C only while it runs some code of its own.
        connection.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNALS)
        connection.text_factory = lambda data: data.decode(errors="backslashreplace")
        try:
            cursor = connection.execute(sql)
            if cursor.description is None:
                raise BacktrailError(ONLY_SELECT)
            yield tuple(column[0] for column in cursor.description)
            yield from cursor
        except (sqlite3.Error, UnicodeError) as error:
            if any(words in str(error) for words in ("authoriz", "is a view", "one statement")):
                raise BacktrailError(ONLY_SELECT) from None
            raise BacktrailError(f"The query failed: {error}. {VIEWS_HINT}") from None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    allowed = action in _READING or (action == sqlite3.SQLITE_PRAGMA and subject == "table_info")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

"""Writes and deletes the rows that are derived from runs, and keeps the daily tallies equal to them."""

import sqlite3
from collections.abc import Sequence

from backtrail.store.entries import CHILDREN, Entry
from backtrail.store.interface import Label, Sql, Store
from backtrail.store.labels import HINTED_COLUMNS, word_for
from backtrail.store.queries import select
from backtrail.store.sqlite import tokens
from backtrail.store.tallies import Cell, daily_cells


def replace_rows(store: Store, connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    if not entries:
        return
    runs = store.among("runs.id", [entry.row["id"] for entry in entries])
    earlier = _label_words(store, runs)
    keys = _remove(store, connection, runs)
    _forget(connection, {keys[id]: earlier[id] - e.words for e in entries if (id := e.row["id"]) in keys})
    columns = list(entries[0].row)
    insert = f"INSERT INTO run_rows (key, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
    keyed = []
    for entry in entries:
        # A run keeps its key, and so the words of its text, to which it can only add.
        cursor = connection.execute(insert, (keys.get(entry.row["id"]), *entry.row.values()))
        keyed.append((cursor.lastrowid, entry))
    keyed.sort(key=lambda pair: pair[0] or 0)
    connection.executemany(
        "INSERT INTO words (rowid, hashes) VALUES (?, ?)",
        ((key, tokens(entry.words)) for key, entry in keyed),
    )
    connection.executemany("INSERT INTO wordings VALUES (?, ?)", ((key, e.wording) for key, e in keyed))
    for child, row_type in CHILDREN.items():
        connection.executemany(
            f"INSERT INTO {child}_of VALUES (?{', ?' * len(row_type._fields)})",
            ((key, *row) for key, entry in keyed for row in entry.children[child]),
        )
    add_cells(connection, "tallies", daily_cells(store, runs))


def delete_rows(
    store: Store, connection: sqlite3.Connection, run_ids: Sequence[str], words: dict[str, set[int]]
) -> None:
    """`words` are those of each run's text, which the index cannot list."""
    runs = store.among("runs.id", run_ids)
    labels = _label_words(store, runs)
    keys = _remove(store, connection, runs)
    _forget(connection, {key: labels[id].union(words.get(id, ())) for id, key in keys.items()})
    store.set_state("deleted_since_merge", str(int(store.state("deleted_since_merge") or 0) + len(keys)))


def add_cells(connection: sqlite3.Connection, table: str, cells: Sequence[Cell]) -> None:
    connection.executemany(
        f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET amount = amount + excluded.amount",
        cells,
    )


def _label_words(store: Store, runs: Sql) -> dict[str, set[int]]:
    words = {}
    for run_id, *values in select(store, f"id, {', '.join(HINTED_COLUMNS)}", runs):
        hints = zip(HINTED_COLUMNS, values, strict=True)
        words[run_id] = {word_for(Label(column, value)) for column, value in hints if value is not None}
    for run_id, *label in select(store, "runs.id, labels.kind, labels.value", runs, child="labels"):
        words[run_id].add(word_for(Label(*label)))
    return words


def _forget(connection: sqlite3.Connection, words_by_key: dict[int, set[int]]) -> None:
    documents = sorted((key, tokens(words)) for key, words in words_by_key.items() if words)
    # Another release may have found fewer words in a run, and the index refuses to lose more than it got.
    connection.executemany("INSERT INTO words (rowid, hashes) VALUES (?, ?)", documents)
    connection.executemany("INSERT INTO words (words, rowid, hashes) VALUES ('delete', ?, ?)", documents)


def _remove(store: Store, connection: sqlite3.Connection, runs: Sql) -> dict[str, int]:
    """Take runs out of every table but the words, and return the key of each that was there."""
    keys = dict(select(store, "runs.id, runs.key", runs))
    if keys:
        cells = daily_cells(store, runs)
        add_cells(connection, "tallies", [cell._replace(amount=-cell.amount) for cell in cells])
        connection.executemany(
            "DELETE FROM tallies "
            "WHERE (day, name, dimension, key, metric, bucket) = (?, ?, ?, ?, ?, ?) AND amount = 0",
            [cell[:-1] for cell in cells],
        )
        numbers = [(key,) for key in keys.values()]
        connection.executemany("DELETE FROM run_rows WHERE key = ?", numbers)
        connection.executemany("DELETE FROM wordings WHERE run = ?", numbers)
        for child in CHILDREN:
            connection.executemany(f"DELETE FROM {child}_of WHERE run = ?", numbers)
    return keys

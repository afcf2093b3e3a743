"""The result of a query, as a table."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from backtrail.model.formatting import count
from backtrail.store.interface import Table
from backtrail.terminal.lines import labelled, paragraphs, width_of
from backtrail.terminal.listing import Column, Listing
from backtrail.terminal.text import Line, harmless, marked

_MAX_ROWS = 10_000
_UNBOUNDED = 10**6


def table_page(table: Table, width: int) -> Iterator[Line]:
    """No value is ever cut: rows that do not fit are shown one below another."""
    rows = list(islice(table.rows, _MAX_ROWS + 1))
    titles = [harmless(" ".join(title.split())) for title in table.columns]
    cells = [list(map(_cell, row)) for row in rows[:_MAX_ROWS]]
    columns = [
        Column(title, right=all(isinstance(row[index], int | float | None) for row in rows))
        for index, title in enumerate(titles)
    ]
    lines = list(Listing(columns, cells).lines(_UNBOUNDED))
    if all(width_of(line) <= width for line in lines):
        yield from lines
    else:
        label_width = max(map(len, titles))
        yield from paragraphs(*(labelled(zip(titles, row, strict=True), width, label_width) for row in cells))
    more = ", and more: add --csv or --json for all" * (len(rows) > _MAX_ROWS)
    yield [(count(len(cells), "row") + more, "muted")]


def views_page(views: Table, width: int) -> Iterator[Line]:
    return labelled(((view, marked(columns)) for view, columns in views.rows), width)


def _cell(value: Any) -> Line:
    if value is None:
        return [("NULL", "muted")]
    return marked(f"{value:.14g}" if isinstance(value, float) else str(value)) or [(" ", "")]

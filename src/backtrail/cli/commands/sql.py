import io
import os
import stat
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import click

from backtrail.cli.common import json_option, print_json
from backtrail.cli.housekeeping import open_with_progress
from backtrail.errors import BacktrailError
from backtrail.store.interface import VIEWS, Table


@click.command("sql")
@click.argument("query", required=False)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@click.option("--format", type=click.Choice(["table", "json", "csv"], case_sensitive=False), hidden=True)
def command(query: str | None, as_json: bool, as_csv: bool, format: str | None) -> None:
    """Run a read-only QUERY over the views runs, steps, findings, scores and labels.

    With no QUERY, list the views and their columns. With -, read the query from standard input.
    """
    as_json, as_csv = as_json or format == "json", as_csv or format == "csv"
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    workspace = open_with_progress()
    if query is None:
        views = [
            (view, ", ".join(workspace.store.query(f"SELECT * FROM {view} LIMIT 0").columns))
            for view in VIEWS
        ]
        table = Table(("view", "columns"), views)
    else:
        table = workspace.sql(_read_query() if query == "-" else query)
    if as_json:
        keys = _distinct(table.columns)
        for row in table.rows:
            print_json(dict(zip(keys, row, strict=True)))
    elif as_csv:
        _print_csv(table)
    else:
        from backtrail.terminal.page import print_page
        from backtrail.terminal.sql import table_page, views_page

        print_page(lambda width: (views_page if query is None else table_page)(table, width))


def _read_query() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BacktrailError("The query is not UTF-8 text. Save it as UTF-8.") from None


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join can give two columns one name, and a JSON object would keep only the last."""
    seen: Counter[str] = Counter()
    names = []
    for name in columns:
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}:{seen[name]}")
    return names


def _print_csv(table: Table) -> None:
    from backtrail.model.spreadsheet import write_csv

    assert isinstance(sys.stdout, io.TextIOWrapper)
    # Excel needs the byte-order mark to read Chinese, and the next program in a pipe would trip on it.
    to_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    sys.stdout.reconfigure(encoding="utf-8-sig" if to_file else "utf-8", newline="")
    write_csv(sys.stdout, chain([table.columns], table.rows))

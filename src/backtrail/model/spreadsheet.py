"""CSV that a spreadsheet opens as data."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from backtrail.jsontext import as_text

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def write_csv(file: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Open `file` with `newline=""`, and as `utf-8-sig` if Excel is to read anything but ASCII."""
    # Quoted text also stays one cell where the spreadsheet splits at semicolons or tabs.
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None or isinstance(value, int | float):
        return value
    text = as_text(value) if isinstance(value, dict | list | bytes) else str(value)
    return f"'{text}" if text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS) else text

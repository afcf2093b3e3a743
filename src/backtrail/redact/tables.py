"""Credentials in a column that its heading gives away: CSV, Markdown, a query's rows and SQL's INSERT."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import QUOTES, Flat
from backtrail.redact.labels import NOT_CREDENTIALS, is_placeholder, looks_random
from backtrail.redact.rule import Rule, escaped_or_not

_Q = f"[{QUOTES}]"
_SEPARATOR = r"[,;|\t]"
_WORD = r"[\w\x80-\xf5-]++"
_HEADING = rf"[`{QUOTES}]?(?!\d+\b)(?P<name>{_WORD}(?: {_WORD}){{0,2}})[`{QUOTES}]?"
_QUOTED = (
    rf"(?P<quote>{_Q})(?![,:}}\]] ?{_Q}|[}}\]])"
    r"(?P<quoted>(?:(?!(?P=quote))[^\x22]|(?P=quote){2}(?<!\x22))*+)(?P=quote)"
)
_LONGEST_ROW_BYTES = 2000
_LONGEST_HEADINGS_BYTES = 150
"""Before a column's name. No more than a rule is sure to see."""


class _Layout(NamedTuple):
    """A pattern for a cell, and for what leads to each."""

    cell: str
    to_first_row: str
    to_next_row: str
    to_next_cell: str


_IN_BRACKETS = _Layout(
    cell=rf"{_QUOTED}|(?P<bare>[\w.+-]++(?:\(\))?)",
    to_first_row=rf"[\])](?:,\s*+{_Q}{_WORD}{_Q}: ?\[|\s*+(?i:values)|,)\s*+[\[(]\s*+",
    to_next_row=r"\s*+[\])],\s*+[\[(]\s*+",
    to_next_cell=r",\s*+",
)


def _in_lines(separator: str) -> _Layout:
    return _Layout(
        cell=rf"{_QUOTED}|(?P<bare>(?: *+[^{separator} \r\n\x22\xf6-\xff])*+)",
        to_first_row=r" *+\|?\r?\n(?:[|+:= -]++\r?\n)?\|? *+",
        to_next_row=r" *+\|?(?:\r?\n){1,2}\|? *+",
        # A bar at the end of a line only closes the row.
        to_next_cell=rf" *+(?!\|(?:[\r\n\x22\xf6-\xff]|\Z))[{separator}] *+",
    )


def _find(kind: str, names: str, flat: Flat) -> Iterator[tuple[int, int, str]]:
    text, position = flat.text, 0
    later = rf"(?: *+{_SEPARATOR} *+{_HEADING.replace('P<name>', ':')}){{0,60}}+"
    headings = compiled(rf"(?P<ending>(?i:{names}))[`{QUOTES}]?(?P<later>{later})")
    while found := headings.search(text, position):
        position = found.end()
        if not (row := _heading_row(found)):
            continue
        separator, titles = row
        # Columns are counted from the right, since the start of a wide heading may be out of sight.
        columns = [index for index, title in enumerate(titles, -len(titles)) if _is_named(names, title)]
        layout = _IN_BRACKETS if text.startswith((b"]", b")"), position) else _in_lines(separator)
        width = 0
        for cells, position in _rows(text, found.end(), layout) if columns else ():  # noqa: B007
            width = width or len(cells)
            if len(cells) != width or width < max(2, len(titles)):
                break
            for start, end in (cells[column] for column in columns):
                if _is_credential(kind, value := flat.value(start, end)):
                    yield start, end, value
        if position > found.end() and position > len(text) - _LONGEST_ROW_BYTES:
            yield len(text), len(text), ""


def _heading_row(found: re.Match[bytes]) -> tuple[str, list[str]] | None:
    """The separator, and the headings from this one on. `None` for a row of data, or for no table."""
    before = found.string[max(0, found.start() - _LONGEST_HEADINGS_BYTES) : found.end("ending")]
    own = compiled(rf"(?:(?P<lead>{_SEPARATOR}) *+|(?<![\w\x80-\xf5-])){_HEADING}\Z").search(before)
    separators = compiled(_SEPARATOR).findall(found["later"])
    if not own or not (separator := own["lead"] or b"".join(separators[:1])):
        return None
    mark = re.escape(separator.decode())
    row_above = rf"(?:{mark}(?! )|\| )[^\n\x22]*\n(?:[|+:= -]++\r?\n)?[^\n\x22]*\Z|[\])],\s*+[\[(][^\[(]*\Z"
    if compiled(row_above).search(before):
        return None
    titles = [own["name"], *compiled(_HEADING).findall(found["later"])]
    return separator.decode(), [title.decode(errors="replace") for title in titles]


def _is_named(names: str, title: str) -> bool:
    return bool(re.search(f"(?i:{names})$", title)) and not re.search(NOT_CREDENTIALS, title)


def _rows(text: bytes, position: int, layout: _Layout) -> Iterator[tuple[list[tuple[int, int]], int]]:
    """Where the cells of each row are and where it ends, after headings that end at `position`."""
    step = compiled(layout.to_first_row).match(text, position)
    while step:
        cells, position = [], step.end()
        while step and (cell := compiled(layout.cell).match(text, step.end())):
            cells.append(cell.span("quoted" if cell["quote"] else "bare"))
            position = cell.end()
            step = compiled(layout.to_next_cell).match(text, position)
        yield cells, position
        step = compiled(layout.to_next_row).match(text, position)


def _is_credential(kind: str, value: str) -> bool:
    if not re.fullmatch(r"(?!\d{4}[-/]\d\d[-/]|0x)[!-~]+", value) or is_placeholder(value):
        return False
    if kind == "password":
        return len(value) >= 6 and bool(re.search(r"[\d!@#$%^&*]", value))
    return len(value) >= 16 and looks_random(value)


def _rule(kind: str, names: str) -> Rule:
    # A comma and a space after a bare word are prose, or the arguments of a call.
    ends = rf"\\*[`{QUOTES}][,;\])\\\r\n\t]|[,;]\S| *(?:[|\t\r\n]|\\+[trn])"
    trigger = rf"{escaped_or_not(names)}(?:{ends}|[\w, ]*\) ?(?i:values))"
    return Rule(kind, trigger, partial(_find, kind, names), far_reaching=True)


RULES = (
    _rule("password", "password|passwd|pwd|密码|密碼"),
    _rule("key", "secret|token|api.?key|密钥|金鑰|令牌"),
)

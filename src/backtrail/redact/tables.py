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
_HEADING_QUOTE = f"[`{QUOTES}]?"
_NAME = r"[\w\x80-\xf5-]++(?: [\w\x80-\xf5-]++){0,2}"
_QUOTED = rf"(?P<quote>{_Q})(?![,:}}\]] ?{_Q}|[}}\]])(?P<quoted>(?:(?!(?P=quote))[^\n\x22])*+)(?P=quote)"
_LONGEST_ROW_BYTES = 2000


class _Layout(NamedTuple):
    """A pattern for a cell, and for what leads to each."""

    cell: str
    to_first_row: str
    to_next_row: str
    to_next_cell: str


_IN_BRACKETS = _Layout(
    cell=rf"{_QUOTED}|(?P<bare>[\w.+-]++)",
    to_first_row=rf"[\])](?:,\s*+{_Q}\w++{_Q}: ?\[|\s*+(?i:values)|,)\s*+[\[(]\s*+",
    to_next_row=r"\s*+[\])],\s*+[\[(]\s*+",
    to_next_cell=r",\s*+",
)


def _in_lines(separator: str) -> _Layout:
    return _Layout(
        cell=rf"{_QUOTED}|(?P<bare>(?: *+[^{separator} \r\n\x22\xf6-\xff])*+)",
        to_first_row=r" *+\|?\r?\n(?:[|: -]++\r?\n)?\|? *+",
        to_next_row=r" *+\|?\r?\n\|? *+",
        # A bar at the end of a line only closes the row.
        to_next_cell=rf" *+(?!\|(?:[\r\n\x22\xf6-\xff]|\Z))[{separator}] *+",
    )


def _find(kind: str, names: str, flat: Flat) -> Iterator[tuple[int, int, str]]:
    text, position = flat.text, 0
    headings = compiled(
        rf"(?i:{names}){_HEADING_QUOTE}"
        rf"(?P<later>(?: *+[,;|\t] *+{_HEADING_QUOTE}{_NAME}{_HEADING_QUOTE}){{0,60}}+)"
    )
    while found := headings.search(text, position):
        position = found.start("later")
        before = text[max(0, found.start() - 60) : position].rstrip(b"`'\"" + bytes(range(0xF6, 0x100)))
        own = compiled(rf"([,;|\t]?) *+{_HEADING_QUOTE}({_NAME})\Z").search(before)
        separators = compiled(r"[,;|\t]").findall(found["later"])
        if (
            not own
            or not (own[1] or separators)
            or re.search(NOT_CREDENTIALS, own[2].decode(errors="replace"))
        ):
            continue
        is_bracketed = text.startswith((b"]", b")"), found.end())
        layout = _IN_BRACKETS if is_bracketed else _in_lines((own[1] or separators[0]).decode())
        for cells in _rows(text, found.end(), layout):
            if len(cells) <= max(1, len(separators)):
                break
            # Columns are counted from the right, since the start of a wide heading may be out of sight.
            (start, end), position = cells[-1 - len(separators)], cells[-1][1]
            if _is_credential(kind, value := flat.value(start, end)):
                yield start, end, value
        if position > max(found.end(), len(text) - _LONGEST_ROW_BYTES):
            yield len(text), len(text), ""


def _rows(text: bytes, position: int, layout: _Layout) -> Iterator[list[tuple[int, int]]]:
    """Where the cells of each row are, after headings that end at `position`."""
    step = compiled(layout.to_first_row).match(text, position)
    while step:
        cells = []
        while step and (cell := compiled(layout.cell).match(text, step.end())):
            cells.append(cell.span("quoted" if cell["quote"] else "bare"))
            position = cell.end()
            step = compiled(layout.to_next_cell).match(text, position)
        yield cells
        step = compiled(layout.to_next_row).match(text, position)


def _is_credential(kind: str, value: str) -> bool:
    if not re.fullmatch(r"[!-'*-~]+", value) or is_placeholder(value):
        return False
    if kind == "password":
        return len(value) >= 6 and bool(re.search(r"\d", value))
    return len(value) >= 16 and looks_random(value)


def _rule(kind: str, names: str) -> Rule:
    # A comma and a space after a bare word are prose, or the arguments of a call.
    ends = rf"\\*[`{QUOTES}][,;\])\\\r\n\t]|[,;]\S| *\||[\t\r\n]|\\+[trn]"
    trigger = rf"{escaped_or_not(names)}(?:{ends}|[\w, ]*\) ?(?i:values))"
    return Rule(kind, trigger, partial(_find, kind, names), far_reaching=True)


RULES = (
    _rule("password", "password|passwd|pwd|密码|密碼"),
    _rule("key", "secret|token|api.?key|密钥|金鑰|令牌"),
)

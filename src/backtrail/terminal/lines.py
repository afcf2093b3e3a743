"""Lines of styled text, measured in terminal cells: a Chinese character takes two.

Rich lays out each cell of a table as a paragraph, which takes a minute for a run of 50,000 steps.
Long output is therefore laid out here, and Rich only colours it.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import itemgetter

from rich.cells import cell_len, chop_cells

from backtrail.terminal.text import Line

GAP = 2
_TEXT = itemgetter(0)
_UNUSUAL = re.compile("[^\x00-\x7f\u4e00-\u9fff，。、：；！？（）]")

# A line may break between two wide characters, but not before the punctuation that closes them.
_WIDE = "\u2e80-\ua4cf\uf900-\ufaff\uff00-\uff60"
_UNBREAKABLE = rf"\n| +|(?:[{_WIDE}]|[^ \n{_WIDE}]+)[，。、；：！？）」』]{{0,2}}"


def _cells(text: str) -> int:
    return len(text) if text.isascii() else _wide_cells(text)


@lru_cache(maxsize=1024)
def _wide_cells(text: str) -> int:
    """Rich measures a character at a time, so it is left only those whose width is not plain.

    Of the rest, ASCII takes one byte and one cell, and Chinese three bytes and two cells.
    """
    unusual = "".join(_UNUSUAL.findall(text))
    size = (
        len(text) - len(unusual) + len(text.encode(errors="replace")) - len(unusual.encode(errors="replace"))
    )
    return size // 2 + cell_len(unusual)


def width_of(line: Line) -> int:
    width = 0
    for text, _ in line:
        width += len(text) if text.isascii() else _wide_cells(text)
    return width


def cut(line: Line, width: int) -> Line:
    """`line`, ending in `…` if it is wider than `width`."""
    if width_of(line) <= width:
        return line
    kept: Line = []
    room = width - 1
    for text, style in line:
        if (size := _cells(text)) > room:
            return [*kept, (_start(text, room).rstrip() + "…", style)] if width > 0 else []
        kept.append((text, style))
        room -= size
    return kept


def _start(text: str, width: int) -> str:
    start = text[:width]
    while start and (excess := _cells(start) - width) > 0:
        start = start[: -max(excess // 2, 1)]
    return start


def fit(line: Line, width: int, *, right: bool = False) -> Line:
    """`line`, padded or cut to exactly `width`."""
    if (room := width - width_of(line)) < 0:
        line = cut(line, width)
        room = width - width_of(line)
    return [(" " * room, ""), *line] if right else [*line, (" " * room, "")]


def joined(parts: Iterable[Line], separator: str = " · ") -> Line:
    """The parts that are not empty, with `separator` between them."""
    line: Line = []
    for part in parts:
        if line and part:
            line.append((separator, "muted"))
        line += part
    return line


def wrap(line: Line, width: int) -> Iterator[Line]:
    """`line`, broken at its newlines and wherever it is wider than `width`."""
    width = max(width, 8)
    if width_of(line) <= width and not any("\n" in text or "\t" in text for text, _ in line):
        yield line
        return
    current: Line = []
    used = 0
    for text, style in line:
        start = ""
        for word in _words(text.expandtabs(4), width):
            size = _cells(word)
            if word == "\n" or (used + size > width and word[0] != " "):
                yield [*current, (start.rstrip(" "), style)]
                current, start, used = [], "", 0
            if word != "\n":
                start += word
                used += size
        current.append((start, style))
    yield current


def _words(text: str, width: int) -> Iterator[str]:
    for word in re.findall(_UNBREAKABLE, text):
        if len(word) * 2 > width and _cells(word) > width:
            yield from chop_cells(word, width)
        else:
            yield word


def hanging(lead: Line, body: Line, width: int) -> Iterator[Line]:
    """`body` wrapped beside `lead`."""
    indent = width_of(lead)
    for line in wrap(body, width - indent):
        yield lead + line
        lead = [(" " * indent, "")]


def labelled(rows: Iterable[tuple[str, Line]], width: int, label_width: int = 8) -> Iterator[Line]:
    """Labels with their values. A row with no value is left out."""
    for label, body in rows:
        if body:
            yield from hanging([(label.ljust(label_width) + " " * GAP, "heading")], body, width)


def paragraphs(*blocks: Iterable[Line]) -> Iterator[Line]:
    """The blocks that are not empty, with a blank line between them."""
    started = False
    for block in blocks:
        for index, line in enumerate(block):
            if started and index == 0:
                yield []
            started = True
            yield line


def plain(line: Line) -> str:
    """Without its styles, and with no space at its end."""
    return "".join(map(_TEXT, line)).rstrip(" ")

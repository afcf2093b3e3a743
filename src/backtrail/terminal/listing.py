"""A table of one line per row, which fits itself to the terminal.

Rich's own table lays out every cell as a paragraph, and takes a minute over a run of 50,000 steps.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.text import Text

from backtrail.model.formatting import UNKNOWN
from backtrail.terminal.text import harmless

GAP = 2
Piece = tuple[str, str]
"""Text and the name of its style."""
Cell = str | Text | list[Piece]
"""A plain string is made harmless but not searched for stand-ins: pass recorded text through `one_line`."""


class Column(NamedTuple):
    title: str
    right: bool = False
    shrink_to: int | None = None
    """In a narrow terminal, cells may be cut down to this width."""
    optional: int = 0
    """If cutting is not enough, columns are left out, the highest number first. 0 is never."""


class Listing:
    """Print it with `console.print`. A column with nothing in it is left out, and unknown is `?`."""

    def __init__(self, columns: Sequence[Column], rows: Iterable[Sequence[Cell]]) -> None:
        self._columns = columns
        self._rows = [[pieces_of(cell) for cell in row] for row in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = self._fit(options.max_width)
        titles = [[(column.title, "muted")] for column in self._columns]
        for row in [titles] * any(column.title for column in self._columns) + self._rows:
            line: list[Piece] = []
            for index, width in widths.items():
                line += [*fit(row[index], width, right=self._columns[index].right), (" " * GAP, "")]
            yield from segments(console, line)

    def _fit(self, available: int) -> dict[int, int]:
        """The width of each column that is shown, by its index."""
        columns = self._columns
        widths = {
            index: max(widest, cell_len(column.title))
            for index, column in enumerate(columns)
            if (widest := max((width_of(row[index]) for row in self._rows), default=0))
        }
        least = {index: min(width, columns[index].shrink_to or width) for index, width in widths.items()}
        for index in sorted(widths, key=lambda index: -columns[index].optional):
            if columns[index].optional and sum(least.values()) + GAP * (len(least) - 1) > available:
                del widths[index], least[index]
        # Hand out the spare room a cell at a time, so that no long column starves another.
        spare = available - sum(least.values()) - GAP * (len(least) - 1)
        while spare > 0 and (wanting := [index for index in least if least[index] < widths[index]]):
            least[min(wanting, key=least.__getitem__)] += 1
            spare -= 1
        return least


def pieces_of(cell: Cell) -> list[Piece]:
    if isinstance(cell, str):
        return [("?", "muted")] if cell == UNKNOWN else [(_flat(cell), "")]
    if isinstance(cell, list):
        return [(_flat(text), style) for text, style in cell]
    plain, base, pieces, position = _flat(cell.plain), str(cell.style), [], 0
    for start, end, style in cell.spans:
        if start >= position:
            pieces += [(plain[position:start], base), (plain[start:end], str(style))]
            position = end
    return [*pieces, (plain[position:], base)]


def _flat(text: str) -> str:
    return text if text.isprintable() else harmless(text).replace("\n", " ").replace("\t", " ")


def width_of(pieces: list[Piece]) -> int:
    return sum(len(text) if text.isascii() else cell_len(text) for text, _ in pieces)


def fit(pieces: list[Piece], width: int, *, right: bool = False) -> list[Piece]:
    """`pieces` padded or cut to exactly `width` cells."""
    if (room := width - width_of(pieces)) >= 0:
        return [(" " * room, ""), *pieces] if right else [*pieces, (" " * room, "")]
    kept, room = [], width - 1
    for text, style in pieces:
        if cell_len(text) > room:
            return [*kept, (set_cell_size(text, room) + "…", style)] if width > 0 else []
        kept.append((text, style))
        room -= cell_len(text)
    return kept


def segments(console: Console, line: list[Piece]) -> Iterator[Segment]:
    """One line, with no space at its end."""
    if not console.color_system:
        yield Segment("".join(text for text, _ in line).rstrip() + "\n")
        return
    while line and not line[-1][0].strip():
        line.pop()
    yield from (Segment(text, console.get_style(style) if style else None) for text, style in line if text)
    yield Segment.line()

"""A table of one line per row, which fits itself to the terminal and is quick with many rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from rich.cells import cell_len

from backtrail.model.formatting import UNKNOWN
from backtrail.terminal.lines import GAP, cut, fit, width_of
from backtrail.terminal.text import Line, harmless

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions
    from rich.segment import Segment
    from rich.text import Text

Cell: TypeAlias = "str | Text | Line"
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
        self._rows = [[_line_of(cell) for cell in row] for row in rows]

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> Iterator["Segment"]:
        from backtrail.terminal.console import segments

        return segments(console, self.lines(options.max_width))

    def lines(self, available: int) -> Iterator[Line]:
        widths = self._fit(available)
        titles = [[(column.title, "muted")] for column in self._columns]
        overflows = sum(widths.values()) + GAP * (len(widths) - 1) > available
        titled = self._rows and any(column.title for column in self._columns)
        for row in [titles, *self._rows] if titled else self._rows:
            line: Line = []
            for index, width in widths.items():
                line += [*fit(row[index], width, right=self._columns[index].right), (" " * GAP, "")]
            yield cut(line[:-1], available) if overflows else line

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


def _line_of(cell: Cell) -> Line:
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

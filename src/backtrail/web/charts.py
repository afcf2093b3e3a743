"""The geometry of charts, in percent of the plot, so that they fit any width without scaling their text."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, cast

from backtrail.analysis.context import ASSISTANT, SCHEMAS, SYSTEM, TOOL, USER, Turn

MAX_COLUMNS = 120
OTHER_TOOLS = "other tools"
_NAMED_TOOLS = 3
_WIDEST_BAR = 7.0
_LABELS = 7


class Box(NamedTuple):
    y: float
    height: float


@dataclass
class Plot:
    columns: int
    ticks: list[float]

    @property
    def pitch(self) -> float:
        return 100 / max(self.columns, 1)

    @property
    def bar_width(self) -> float:
        return min(self.pitch * 0.72, _WIDEST_BAR)

    def x(self, column: int) -> float:
        """The middle of a column."""
        return round((column + 0.5) * self.pitch, 3)

    def y(self, value: float) -> float:
        return round(100 - 100 * value / self.ticks[-1], 3)

    def stack(self, values: Iterable[float | None]) -> list[Box]:
        boxes, below = [], 0.0
        for value in values:
            above = below + max(value or 0, 0)
            boxes.append(Box(self.y(above), round(self.y(below) - self.y(above), 3)))
            below = above
        return boxes

    def is_labelled(self, column: int, labels: int = _LABELS) -> bool:
        return column % math.ceil(self.columns / labels) == 0


def plot(columns: int, top: float, *, whole: bool = False) -> Plot:
    """A plot whose axis rises from zero to `top` or a little more, in up to four round steps."""
    rough = max(top / 4 if top > 0 else 1, whole)
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5 if whole else 2.5, 5, 10) if size * power >= rough)
    return Plot(columns, [step * tick for tick in range(max(math.ceil(top / step), 1) + 1)])


def series_of(groups: Sequence[object], paths: Iterable[str]) -> list[list[float | None]]:
    """For each path, such as `duration_ms.p95` or `statuses.ok`, that figure of each group that has it."""

    def member(value: Any, name: str) -> Any:
        return value.get(name, 0) if isinstance(value, dict) else getattr(value, name, None)

    return [[reduce(member, path.split("."), cast(Any, group)) for group in groups] for path in paths]


def highest(series: Sequence[Sequence[float | None]], *, stacked: bool) -> float:
    columns = ([amount or 0 for amount in column] for column in zip(*series, strict=True))
    return max((sum(column) if stacked else max(column) for column in columns), default=0)


class ContextChart(NamedTuple):
    turns: list[Turn]
    """All of them or, of very many, the largest of each stretch."""
    sent: dict[str, int]
    """The tokens of each series over all turns, from the bottom of the stack up."""
    fills: list[str]
    stacks: list[list[int]]
    plot: Plot


def context_chart(turns: Sequence[Turn]) -> ContextChart:
    totals: Counter[str] = Counter()
    for turn in turns:
        totals.update(turn.parts)
    tools = [part for part, _ in totals.most_common() if part.startswith(TOOL)]
    series = {part: [part] for part in (SYSTEM, SCHEMAS, USER, ASSISTANT, *tools[:_NAMED_TOOLS])}
    series[OTHER_TOOLS] = tools[_NAMED_TOOLS:]
    sent = {name: size for name, parts in series.items() if (size := sum(totals[part] for part in parts))}
    stretch = math.ceil(len(turns) / MAX_COLUMNS) or 1
    starts = range(0, len(turns), stretch)
    shown = [max(turns[start : start + stretch], key=lambda turn: turn.tokens) for start in starts]
    stacks = [[sum(turn.parts.get(part, 0) for part in series[name]) for name in sent] for turn in shown]
    fills = [f"tool-{tools.index(name)}" if name in tools else name.replace(" ", "-") for name in sent]
    largest = max((turn.tokens for turn in shown), default=0)
    return ContextChart(shown, sent, fills, stacks, plot(len(shown), largest, whole=True))

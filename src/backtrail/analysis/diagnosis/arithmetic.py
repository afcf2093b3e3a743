"""Whether a figure follows from other numbers by plain arithmetic."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import accumulate, combinations, product
from operator import mul
from typing import Any

from backtrail.analysis.diagnosis.figures import Figure

_COUNTS = (1, 2, 3, 4, 5, 7, 12, 100, 1000)
"""Factors that go without saying: a few people, the days of a week, months, cents."""
_UNIT_FACTORS = (
    *(24, 60, 365, 3600, 60_000, 86_400),  # Time
    *(2**10, 2**20, 2**30, 1e6, 1e9),  # Bytes
    *(1.609344, 3.28084, 2.54, 3.6),  # Miles, feet, inches, km/h
    *(2.20462, 28.3495, 35.274, 3.78541),  # Pounds, ounces from grams and from kilograms, gallons
)
_MOST_PERIODS = 600
_FEW_NUMBERS = 16
_FEW_COLUMNS = 4
_CELL = re.compile(r"(?<![\w.:-])-?\d{1,15}(?:\.\d{1,9})?(?![\w:-])", re.ASCII)


def totals_of(result: Any) -> Iterator[float]:
    """The sum, mean and length of each column of numbers in a result, and sums such as price times count."""
    found: dict[Hashable, list[float]] = defaultdict(list)
    for name, value in _cells_in_text(result) if isinstance(result, str) else _cells(result, ""):
        found[name].append(value)
    columns = [column for column in found.values() if len(column) > 1]
    for column in columns:
        yield from (total := abs(sum(column)), total / len(column), len(column))
    for first, second in combinations(columns, 2) if len(columns) <= _FEW_COLUMNS else ():
        if len(first) == len(second):
            yield abs(sum(map(mul, first, second)))


def _cells(value: Any, column: Hashable) -> Iterator[tuple[Hashable, float]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _cells(inner, key)
    elif isinstance(value, list):
        for row in value:
            yield from _cells(dict(enumerate(row)) if isinstance(row, list) else row, column)
    elif type(value) in (int, float) and abs(value) < 1e15:
        yield column, value


def _cells_in_text(table: str) -> Iterator[tuple[Hashable, float]]:
    """A row is a line. Its cells are counted from the right, where figures stand."""
    for line in table.splitlines():
        yield from enumerate(map(float, reversed(_CELL.findall(line)[-_FEW_COLUMNS:])))


class Operands:
    """Numbers to explain a figure with."""

    def __init__(self, numbers: Iterable[float]) -> None:
        self._in_order = list(numbers)
        self._sorted = sorted(set(self._in_order))

    def holds(self, value: float, slack: float) -> bool:
        at = bisect_left(self._sorted, value - slack)
        return at < len(self._sorted) and self._sorted[at] <= value + slack

    def add_up_to(self, figure: Figure) -> bool:
        """Whether the figure is one of them, or the sum of a run of them."""
        sums = list(accumulate(self._in_order, initial=0.0))
        low, high = figure.value - figure.slack, figure.value + figure.slack
        return any(
            (end := bisect_left(sums, start + low)) < len(sums) and sums[end] <= start + high
            for start in sums
        )

    def give(self, figure: Figure) -> bool:
        """The same, or two of them combined."""
        return self.add_up_to(figure) or any(self._combines(other, figure) for other in self._sorted if other)

    def give_money(self, figure: Figure, counts: Iterable[float]) -> bool:
        """The same where these are all money, which can be added to money but multiplied only by a count."""
        value, slack = figure.value, figure.slack
        return (
            self.add_up_to(figure)
            or self._is_sum_or_difference(value, slack)
            or any(self._scales_to(count, value, slack) for count in counts)
        )

    def could_give(self, figure: Figure) -> bool:
        """The same, or one of them converted, repeated a few times, taxed or discounted."""
        value, slack = figure.value, figure.slack
        # A lone number is no rate to take of itself.
        small = [other for other in self._sorted if 0 < other < 100] if len(self._sorted) > 1 else []
        shares = [*(other / 100 for other in small), *(other for other in small if other < 1)]
        rates = [*shares, *(1 + share for share in shares), *(1 - share for share in shares)]
        factors = _COUNTS if figure.is_amount else _COUNTS + _UNIT_FACTORS
        in_other_degrees = self.holds((value - 32) / 1.8, slack) or self.holds(value * 1.8 + 32, slack * 1.8)
        return (
            self.give(figure)
            or any(self._scales_to(factor, value, slack) for factor in factors)
            or any(self.holds(value / rate, slack / rate) for rate in rates)
            or (in_other_degrees and not figure.is_amount)
            or any(self._is_sum(value / times, slack / times) for times in (2, 3, 4))
            or self._is_sum_of_three(figure)
            or (figure.is_money and self._is_sum_or_difference(value * 100, 0.5))  # In cents.
            or self._is_product_of_three(figure)
        )

    def _is_product_of_three(self, figure: Figure) -> bool:
        """Two rates in a row, or compound growth. The figure must have too many digits to fit by chance."""
        numbers, value, slack = [number for number in self._sorted if number], figure.value, figure.slack
        if len(numbers) > _FEW_NUMBERS or value / slack < 20 * len(numbers) ** 3:
            return False
        pairs = list(product(numbers, repeat=2))
        factors = [factor for first, second in pairs for factor in (first * second, first / second)]
        factors += [
            (1 + share) ** periods
            for rate, periods in pairs
            for share in (rate, rate / 100)
            if share < 1 and periods <= _MOST_PERIODS
        ]
        return any(self._scales_to(factor, value, slack) for factor in factors)

    def _is_sum(self, value: float, slack: float) -> bool:
        return any(self.holds(value - other, slack) for other in self._sorted if other <= value / 2)

    def _is_sum_or_difference(self, value: float, slack: float) -> bool:
        return self._is_sum(value, slack) or any(self.holds(value + other, slack) for other in self._sorted)

    def _is_sum_of_three(self, figure: Figure) -> bool:
        """Among many numbers, some three add up to nearly anything, so that would explain nothing."""
        most = _FEW_NUMBERS * (5 if "." in figure.text else 1)
        return len(self._sorted) <= most and any(
            self._is_sum(figure.value - other, figure.slack) for other in self._sorted
        )

    def _scales_to(self, factor: float, value: float, slack: float) -> bool:
        return self.holds(value / factor, slack / factor) or self.holds(value * factor, slack * factor)

    def _combines(self, other: float, figure: Figure) -> bool:
        value, slack = figure.value, figure.slack
        if self.holds(value - other, slack) or self.holds(value + other, slack):
            return True
        if figure.text.endswith(("%", "％")):
            shares = (value, 100 + value, 100 - value)
            return any(self.holds(other * share / 100, other * slack / 100) for share in shares)
        return self._scales_to(other, value, slack)

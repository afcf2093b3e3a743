"""Numbers as people write them, and whether one follows from others by plain arithmetic."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from itertools import accumulate, product
from typing import Any, NamedTuple

from backtrail.analysis.diagnosis.actions import leaves

_NUMBER = re.compile(r"\d[\d,.]*", re.ASCII)
_FIGURE = re.compile(
    r"""(?<![\w.,:/#@-])(?P<currency>[$¥￥€£]\ ?)?(?P<digits>\d{1,3}(?:,\d{3})+|\d+)(?:\.(?P<decimals>\d+))?
    (?:\ ?(?P<scale>[千万萬亿億]|(?:[kKMB]|thousand|million|billion)\b))?
    (?P<unit>\ ?(?:[%％元块塊]|美元|USD|EUR|RMB|CNY|dollars))?(?![\w:/]|[.,-]\d)""",
    re.ASCII | re.VERBOSE,
)
_SCALES = {
    word: scale
    for scale, words in {
        1e3: "千 k K thousand",
        1e4: "万 萬",
        1e6: "M million",
        1e8: "亿 億",
        1e9: "B billion",
    }.items()
    for word in words.split()
}
_CHINESE_DIGITS = dict(zip("零一二三四五六七八九两兩", [*range(10), 2, 2], strict=True))
_CHINESE_POWERS = {"十": 10, "百": 100, "千": 1000}
_CHINESE_NUMBER = re.compile("[零一二三四五六七八九两兩十百千万萬]{2,16}")
_COUNTS = (1, 2, 3, 4, 5, 7, 12, 100, 1000)
"""Factors that go without saying: a few people, the days of a week, months, cents."""
_UNIT_FACTORS = (
    *(24, 60, 365, 3600, 60_000, 86_400),  # Time
    *(2**10, 2**20, 2**30, 1e6, 1e9),  # Bytes
    *(1.609344, 3.28084, 2.54, 3.6),  # Miles, feet, inches, km/h
    *(2.20462, 28.3495, 35.274, 3.78541),  # Pounds, ounces from grams and from kilograms, gallons
)
_DATE = re.compile(r"(\d{4})[-/年](\d\d?)[-/月](\d\d?)", re.ASCII)
_MOST_PERIODS = 600
_FEW_NUMBERS = 16
_MAX_DIGITS = 15


class Figure(NamedTuple):
    text: str
    value: float
    slack: float
    """How far rounding to the digits shown could have moved it."""
    rounding: float
    """The same if its last zeros are rounding too, as in "12,000", though by no more than a twentieth."""
    is_amount: bool
    """Money or a percentage, which nobody knows by heart."""
    start: int

    @property
    def is_telling(self) -> bool:
        """Small counts, round numbers and years come from anywhere, so their source is not worth asking."""
        if self.is_amount:
            return self.value not in (0, 100)
        is_year = 1900 <= self.value <= 2100 and self.text.isdigit()
        return "." in self.text or (self.value > 100 and not is_year and self.value not in (1000, 10_000))


def figures_in(text: str) -> Iterator[Figure]:
    """The quantities in prose. Parts of dates, times, versions and ids are none."""
    for hit in _FIGURE.finditer(text):
        digits, decimals = hit["digits"].replace(",", ""), hit["decimals"] or ""
        if len(digits) + len(decimals) <= _MAX_DIGITS:
            scale = _SCALES.get(hit["scale"], 1)
            value, slack = float(f"{digits}.{decimals}") * scale, 10 ** -len(decimals) * scale * 0.501
            zeros = 0 if decimals else len(digits) - len(digits.rstrip("0"))
            rounding = max(slack, min(slack * 10**zeros, value / 20))
            yield Figure(hit[0], value, slack, rounding, bool(hit["currency"] or hit["unit"]), hit.start())


def numbers_in(text: str) -> list[float]:
    """Every number that a reader could take from a text, however its commas and points are meant."""
    found: list[float] = []
    for spelling in dict.fromkeys(_NUMBER.findall(text)):
        plain = spelling.rstrip(",.")
        for reading in (plain.replace(",", ""), *plain.split(",")) if "," in plain else (plain,):
            parts = reading.split(".") if reading.count(".") > 1 else (reading,)
            found += [float(part) for part in parts if part.strip(".") and len(part) <= 2 * _MAX_DIGITS]
    if not text.isascii():
        found += map(_chinese_value, _CHINESE_NUMBER.findall(text))
    if any(word in text for word in ("万", "萬", "亿", "億", "illion", "thousand")):
        found += [figure.value for figure in figures_in(text)]
    return found


def _chinese_value(spelling: str) -> float:
    total = section = digit = 0
    for character in spelling:
        if character in _CHINESE_DIGITS:
            digit = _CHINESE_DIGITS[character]
        elif character in _CHINESE_POWERS:
            section, digit = section + (digit or 1) * _CHINESE_POWERS[character], 0
        else:
            total, section, digit = (total + section + digit) * 10_000, 0, 0
    return total + section + digit


def days_in(text: str) -> Iterator[int]:
    """Each date that is written with its year first, as the number of its day."""
    for hit in _DATE.finditer(text):
        with suppress(ValueError):
            yield date(*map(int, hit.groups())).toordinal()


def column_totals(result: Any) -> list[float]:
    """The sum, the mean and the length of each column of numbers in a tool's result."""
    columns: dict[str, list[float]] = {}
    for key, value in leaves(result):
        if type(value) in (int, float) and abs(value) < 10**_MAX_DIGITS:
            columns.setdefault(key, []).append(value)
    totals = [(abs(sum(column)), len(column)) for column in columns.values() if len(column) > 1]
    return [number for total, length in totals for number in (total, total / length, length)]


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

    def could_give(self, figure: Figure) -> bool:
        """The same, or one of them converted, repeated a few times, taxed or discounted."""
        value, slack = figure.value, figure.slack
        shares = [other / 100 for other in self._sorted if 0 < other < 100]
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

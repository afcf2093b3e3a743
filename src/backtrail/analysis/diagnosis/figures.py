"""Numbers as people write them, in digits or in English or Chinese words."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from backtrail.analysis.wording import Phrase

_NUMBER = re.compile(r"\d[\d,.]*", re.ASCII)
_FIGURE = re.compile(
    r"""(?<![\w.,:/#@-])(?P<currency>[$¥￥€£]\ ?)?(?P<digits>\d{1,3}(?:,\d{3})+|\d+)(?:\.(?P<decimals>\d+))?
    (?:\ ?(?P<scale>[千万萬亿億]|(?:[kKMB]|thousand|million|billion)\b))?
    (?P<unit>\ ?(?:[%％元块塊]|美元|USD|EUR|RMB|CNY|dollars))?(?!\w|[.,:/-]\d)""",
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
_SCALE = r"[kKMB]\b|[千万萬亿億]|thousand|[mb]illion"
_SCALED = re.compile(rf"(\d[\d,]{{0,20}}(?:\.\d{{1,9}})?) ?({_SCALE})", re.ASCII)
_HAS_SCALE = Phrase(rf"\d ?({_SCALE})")
_ENGLISH_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {
    **{word: value for value, word in enumerate(_ENGLISH_UNITS.split())},
    **{word: 10 * value for value, word in enumerate(_ENGLISH_TENS.split(), 2)},
    **dict(zip("零一二三四五六七八九两兩", [*range(10), 2, 2], strict=True)),
}
_WORD_POWERS = {"hundred": 100, "thousand": 1000, "million": 10**6, "十": 10, "百": 100, "千": 1000}
_NEXT_UNIT = {"百": "十", "千": "百", "万": "千", "萬": "千"}
_ENGLISH_WORD = "|".join(word for word in _WORD_VALUES | _WORD_POWERS if word.isascii())
_HAS_ENGLISH_NUMBER = Phrase(rf"\b({_ENGLISH_WORD})\b")
_ENGLISH_NUMBER = re.compile(
    rf"(?i)\b(?:{_ENGLISH_WORD})\b(?:(?:[ -]|(?<=hundred) and )(?:{_ENGLISH_WORD})\b){{0,8}}", re.ASCII
)
_CHINESE_NUMBER = re.compile(
    "[零一二三四五六七八九两兩十](?:[零一二三四五六七八九两兩十百千万萬]{1,15}|(?=折))"
)
_DISCOUNT = re.compile(r"(?<![\d.])(\d)\.?(\d?) ?折", re.ASCII)
_DATE = re.compile(r"(\d{4})[-/年](\d\d?)[-/月](\d\d?)", re.ASCII)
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
    def is_money(self) -> bool:
        return self.is_amount and not self.text.endswith(("%", "％"))

    @property
    def is_round(self) -> bool:
        """As in a rule of thumb: "save 15%", "keep $1,000 aside"."""
        is_share = self.is_amount and not self.is_money
        return self.value % 5 == 0 if is_share else float(f"{self.value:.1g}") == self.value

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
    for spelling in dict.fromkeys(_NUMBER.findall(text if text.isascii() else _chinese_in_digits(text))):
        if spelling.isdigit() and len(spelling) <= 2 * _MAX_DIGITS:
            found.append(float(spelling))
            continue
        plain = spelling.rstrip(",.")
        for reading in (plain.replace(",", ""), *plain.split(",")) if "," in plain else (plain,):
            parts = reading.split(".") if reading.count(".") > 1 else (reading,)
            found += [float(part) for part in parts if part.strip(".") and len(part) <= 2 * _MAX_DIGITS]
    for digits, scale in _SCALED.findall(text) if _HAS_SCALE.is_in(text) else ():
        found.append(float(digits.replace(",", "")) * _SCALES[scale])
    return found


def in_digits(text: str) -> str:
    """`text` with "twenty-eight" and "二十八" as 28."""
    if _HAS_ENGLISH_NUMBER.is_in(text):
        text = _ENGLISH_NUMBER.sub(lambda hit: str(_value(re.findall(r"\w+", hit[0].lower()))), text)
    return text if text.isascii() else _chinese_in_digits(text)


def _chinese_in_digits(text: str) -> str:
    """ "八五折" is 85% of the price."""
    text = _CHINESE_NUMBER.sub(lambda hit: f" {_chinese_value(hit[0])} ", text)
    return _DISCOUNT.sub(lambda hit: f"{hit[1]}{hit[2] or 0}%", text) if "折" in text else text


def _chinese_value(spelling: str) -> int:
    if all(character in _WORD_VALUES for character in spelling):
        return int("".join(str(_WORD_VALUES[character]) for character in spelling))
    # Speech leaves the last unit out: "两千五" is 2,500.
    spelling += _NEXT_UNIT.get(spelling[-2], "") if spelling[-1] in _WORD_VALUES else ""
    high, myriad, low = spelling.replace("萬", "万").rpartition("万")
    return _value(high) * 10_000 * bool(myriad) + _value(low)


def _value(words: Iterable[str]) -> int:
    total = group = 0
    for word in words:
        if (power := _WORD_POWERS.get(word)) is None:
            group += _WORD_VALUES.get(word, 0)
        elif word == "hundred":
            group = (group or 1) * power
        else:
            total, group = total + (group or 1) * power, 0
    return total + group


def days_in(text: str) -> Iterator[int]:
    """Each date that is written with its year first, as the number of its day."""
    for hit in _DATE.finditer(text):
        with suppress(ValueError):
            yield date(*map(int, hit.groups())).toordinal()

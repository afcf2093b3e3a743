"""Dates and times as prompts spell them, and whether one is an execution's own."""

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from backtrail.model.run import Run

_DAY_S = 86_400
_EARLY_S = 600
"""A prompt may be stamped when its module is imported, some time before the run starts."""

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_CHINESE_WEEKDAYS = dict(zip("一二三四五六日天", (0, 1, 2, 3, 4, 5, 6, 6), strict=True))
_CHINESE_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")

_MONTH = rf"(?:{'|'.join(_MONTHS)}|{'|'.join(name[:3] for name in _MONTHS)})\b\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_NUMERAL = "[0-9〇零一二三四五六七八九十]"
_HALF_OF_DAY = "(?:(?:凌晨|早上|上午|中午|下午|晚上) ?)?"
_ZONE = r"[+-]\d\d:?\d\d| [+-]\d{4}\b| (?:UTC|[A-Z]{2,3}T)\b(?:[+-]\d\d:?\d\d)?"

_DATE = "|".join(
    (
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
        r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
        rf"(?:{_NUMERAL}{{4}} ?年 ?)?{_NUMERAL}{{1,2}} ?月 ?{_NUMERAL}{{1,3}} ?[日号號]",
        rf"{_MONTH} +{_DAY}\b(?:,? \d{{4}})?",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}})?",
    )
)
_WEEKDAY = (
    rf"(?:{'|'.join(_WEEKDAYS)}|{'|'.join(name[:3] for name in _WEEKDAYS)})\b"
    rf"|(?:星期|周|週|礼拜|禮拜)[{''.join(_CHINESE_WEEKDAYS)}]"
)
_CLOCK = (
    rf"{_HALF_OF_DAY}\d{{1,2}}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z|{_ZONE})?"
    rf"|{_HALF_OF_DAY}\d{{1,2}} ?[点點时時] ?\d{{1,2}} ?分(?: ?\d{{1,2}} ?秒)?"
)
_COMPACT = r"20\d{6}(?:[T_-]\d{6})?"

PATTERN = "|".join((_DATE, _WEEKDAY, _CLOCK, r"\d{10}\.\d+", r"20\d{6}[T_-]\d{6}\b"))
"""One part of a moment at a time: a date, a weekday, a time of day or a timestamp. RE2 accepts it."""


class Period(msgspec.Struct, frozen=True):
    """When an execution ran, in seconds since the epoch."""

    start: float
    end: float
    utc_offset_s: int | None = None
    """Of its local time. If unknown, this machine's."""

    def owns(self, text: str) -> bool:
        """Whether `text` spells a moment within the period, in local time or UTC."""
        if re.fullmatch(r"\d{10}(?:\.\d+)?|\d{13}|\d{16}|\d{19}", text):
            return self.start - _EARLY_S <= int(text[:10]) <= self.end + 1
        if re.fullmatch(_COMPACT, text):
            date, clock = f"{text[:4]}-{text[4:6]}-{text[6:8]}", f"{text[9:11]}:{text[11:13]}"
            return self._owns_date(date) and (len(text) == 8 or self._owns_clock(clock))
        if re.fullmatch(_WEEKDAY, text):
            return any(
                _CHINESE_WEEKDAYS.get(text[-1]) == day.tm_wday or _WEEKDAYS[day.tm_wday].startswith(text)
                for day in self._days()
            )
        if re.fullmatch(_CLOCK, text):
            return self._owns_clock(text)
        return bool(re.fullmatch(_DATE, text)) and self._owns_date(text)

    def _offsets(self) -> set[int]:
        return {0, time.localtime().tm_gmtoff if self.utc_offset_s is None else self.utc_offset_s}

    def _days(self) -> Iterator[time.struct_time]:
        for offset in self._offsets():
            first, last = (int(moment + offset) // _DAY_S for moment in (self.start - _EARLY_S, self.end))
            yield from (time.gmtime(day * _DAY_S) for day in range(max(first, last - 366), last + 1))

    def _owns_date(self, text: str) -> bool:
        numbers = [_number(numeral) for numeral in re.findall(f"{_NUMERAL}+", text)]
        years, rest = [n for n in numbers if n > 999], [n for n in numbers if n <= 999]
        if named := [month for month, name in enumerate(_MONTHS, 1) if name[:3] in text]:
            readings = [named + rest]
        else:
            # With the year last, the day may come before the month or after it.
            readings = [rest, rest[::-1]] if numbers[-1] > 999 else [rest]
        return any(
            [day.tm_mon, day.tm_mday] in readings and years in ([], [day.tm_year]) for day in self._days()
        )

    def _owns_clock(self, text: str) -> bool:
        hour, minute = map(int, re.findall(r"\d+", text)[:2])
        if re.search("下午|晚上|[Pp][Mm]", text) or ("中午" in text and hour < 11):
            hour = hour % 12 + 12
        elif re.search("凌晨|早上|上午|[Aa][Mm]", text):
            hour %= 12
        offsets = self._offsets()
        if zone := re.search(r"([+-])(\d\d):?(\d\d)$", text):
            offsets = {int(f"{zone[1]}1") * (int(zone[2]) * 3600 + int(zone[3]) * 60)}
        earliest = self.start - _EARLY_S
        return any(
            (hour * 3600 + minute * 60 - offset - earliest) % _DAY_S <= self.end + 1 - earliest
            for offset in offsets
        )


def period_of(run: "Run") -> Period:
    return Period(run.events[0].ts, run.ended_at or run.events[-1].ts, run.attrs.get("utc_offset_s"))


def _number(numeral: str) -> int:
    tens, ten, units = numeral.translate(_CHINESE_DIGITS).partition("十")
    return int(tens or 1) * 10 + int(units.replace("十", "") or 0) if ten else int(tens)

"""Times as people type them: `2h`, `3 days ago`, `yesterday`, `2027-01-04 09:30`, `Jan 4`, `2027年1月4日`."""

import re
import unicodedata
from datetime import datetime, timedelta
from functools import partial

from backtrail.errors import BacktrailError

_FORMS = (
    "Type an age (30m, 2h, 7d, 3w), today, yesterday, or a date such as 2027-01-04 or '2027-01-04 09:30'."
)
_UNIT_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds 秒",
        60: "m min mins minute minutes 分 分钟 分鐘",
        3_600: "h hr hrs hour hours 小时 小時",
        86_400: "d day days 天",
        7 * 86_400: "w week weeks 周 週",
        30 * 86_400: "mo month months 个月 個月",
        365 * 86_400: "y year years",
    }.items()
    for name in names.split()
}
_AGE_PART = r"(\d+(?:\.\d+)?)\s*([^\W\d前]+)\s*"
_DAYS_BACK = {"today": 0, "今天": 0, "yesterday": 1, "昨天": 1, "前天": 2}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def parse_moment(text: str, now: datetime, *, end: bool = False) -> float:
    """Seconds since the epoch, for a time on the clock of `now` unless `text` names a zone.

    A day or a month means its start, or with `end` its end, so that "until yesterday" includes yesterday.
    """
    typed = unicodedata.normalize("NFKC", text).strip()
    if re.fullmatch(r"\d+\s*M", typed):
        raise BacktrailError(f"{text!r} could be minutes or months. Type min or mo.")
    if (seconds := _age_seconds(typed.lower())) is not None:
        return now.timestamp() - seconds
    try:
        return _calendar_time(_with_plain_date(typed, now), now, end).timestamp()
    except (ValueError, OverflowError, OSError):
        raise BacktrailError(f"{text!r} is not a time. {_FORMS}") from None


def _age_seconds(text: str) -> float | None:
    if text == "now":
        return 0
    text = text.removesuffix("ago").removesuffix("前")
    parts = re.findall(_AGE_PART, text)
    if not parts or re.sub(_AGE_PART, "", text) or any(unit not in _UNIT_SECONDS for _, unit in parts):
        return None
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)


def _with_plain_date(text: str, now: datetime) -> str:
    """Spell a named day, or a Chinese date, in ISO form."""
    weekdays = {name: (now.weekday() - index) % 7 for index, name in enumerate(_WEEKDAYS)}
    for name, days in (_DAYS_BACK | weekdays).items():
        if named := re.fullmatch(rf"{name}\s*(\d+:.*|\d+\s*[ap]m)?", text, re.IGNORECASE):
            return f"{now - timedelta(days):%Y-%m-%d} {named[1] or ''}"
    if chinese := re.fullmatch(r"(?:(\d{4})年)?\s*(\d+)月\s*(?:(\d+)[日号號])?(.*)", text):
        year, month, day, rest = chinese.groups()
        year = year or now.year - ((int(month), int(day or 1)) > (now.month, now.day))
        return f"{year}-{month}{f'-{day}' if day else ''} {rest}"
    return text


def _calendar_time(text: str, now: datetime, end: bool) -> datetime:
    from dateutil import parser
    from dateutil.relativedelta import relativedelta

    # Read against two defaults that differ in every field: those that agree were typed.
    early, late = datetime(2000, 1, 1), datetime(2004, 12, 2, 1, 1, 1)
    # To dateutil, as to POSIX, UTC+8 lies west of Greenwich.
    text = re.sub(r"(?i)(?:UTC|GMT)\s*(?=[+-]\d)", "", text)
    parse = partial(parser.parse, tzinfos=_zone)
    moment, other = parse(text, default=early), parse(text, default=late)
    typed = [field for field in _FIELDS if getattr(moment, field) == getattr(other, field)]
    if re.match(r"\d\d?([-/.])\d\d?\1\d\d\b", text):
        raise BacktrailError(f"{text!r} could have its year first or last. Type all four digits of it.")
    if not typed or typed[0] not in ("year", "month", "hour"):
        raise ValueError(text)
    if not re.match(r"\d{4}", text) and (day_first := parse(text, default=early, dayfirst=True)) != moment:
        raise BacktrailError(
            f"{text!r} could be {moment:%B} {moment.day} or {day_first:%B} {day_first.day}. "
            "Type the date as year-month-day."
        )
    if typed[0] == "hour":
        moment = datetime.combine(now, moment.timetz())
    elif typed[0] == "month":
        moment += relativedelta(year=now.year - ((moment.month, moment.day) > (now.month, now.day)))
    if end and typed[-1] in ("year", "month", "day"):
        moment += relativedelta(
            years=typed[-1] == "year", months=typed[-1] == "month", days=typed[-1] == "day"
        )
    return moment if moment.tzinfo else moment.replace(tzinfo=now.tzinfo)


def _zone(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:
        raise BacktrailError(f"{name} names several time zones. Type an offset, such as +08:00.")
    return offset_s

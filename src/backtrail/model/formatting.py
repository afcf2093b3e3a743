"""Figures as people read them, the same on every surface. An unknown figure is never shown as 0."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from backtrail.jsontext import as_text

UNKNOWN = "unknown"
SHORT_ID_LENGTH = 8

_AGE_UNITS = (("y", 365 * 86_400), ("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def duration(ms: float | None) -> str:
    """`0.4ms`, `850ms`, `1.25s`, `12.5s`, `3m 05s`, `2h 07m`."""
    if ms is None:
        return UNKNOWN
    if 0 < ms < 0.1:
        return "<0.1ms"
    # Each bound is where rounding would carry into the next form.
    if 0 < ms < 9.95:
        return f"{ms:.1f}ms"
    if ms < 999.5:
        return f"{ms:.0f}ms"
    if ms < 59_950:
        return f"{ms / 1000:.{2 if ms < 9_995 else 1}f}s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def tokens(amount: float | None) -> str:
    """`950`, `9,500`, `95.0k`, `1.25M`."""
    if amount is None:
        return UNKNOWN
    if amount < 10_000:
        return f"{amount:,.0f}"
    return f"{amount / 1e3:.1f}k" if amount < 999_950 else f"{amount / 1e6:,.2f}M"


def cost(usd: float | None) -> str:
    """`$12.50`, `$0.125`, `$0.0012`. A small cost is never rounded to nothing."""
    if usd is None:
        return UNKNOWN
    if usd == 0:
        return "$0"
    if usd < 0.0001:
        return "<$0.000001" if usd < 0.000001 else f"${usd:.6f}".rstrip("0")
    return f"${usd:,.{4 if usd < 0.1 else 3 if usd < 1 else 2}f}"


def number(value: float | None) -> str:
    """`1,200`, `2.5`, `0.004`."""
    if value is None:
        return UNKNOWN
    return f"{value:.3g}" if abs(value) < 1 else f"{value:,.2f}".rstrip("0").rstrip(".")


def count(amount: int, noun: str, plural: str | None = None) -> str:
    """`1 step`, `1,200 steps`, or with `plural`, `2 retries`."""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def percent(share: float | None) -> str:
    """A share from 0 to 1. Only nothing is `0%`, and only the whole is `100%`."""
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def signed(change: float | None, form: Callable[[float], str] = number) -> str:
    """A change with its sign: `signed(-1500, duration)` is `-1.50s`."""
    if change is None:
        return UNKNOWN
    return ("+" if change > 0 else "-" if change < 0 else "") + form(abs(change))


def age(ts: float | None, now: float) -> str:
    """`just now`, `5m ago`, `3d ago`. Both times are seconds since the epoch."""
    if ts is None:
        return UNKNOWN
    return next(
        (f"{(now - ts) // size:.0f}{unit} ago" for unit, size in _AGE_UNITS if now - ts >= size), "just now"
    )


def local_time(ts: float | None) -> str:
    """`2027-01-04 09:30:00`, on this machine's clock."""
    moment = _moment(ts)
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else UNKNOWN


def iso_time(ts: float | None) -> str | None:
    """ISO 8601 in UTC, for JSON."""
    moment = _moment(ts)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None


def short_id(run_id: str) -> str:
    return run_id[:SHORT_ID_LENGTH]


def excerpt(value: Any, length: int = 120) -> str:
    """Any value on one line of at most `length` characters."""
    text = as_text(value)
    # Only the start of a long text can show, so only that is tidied.
    head = text[: length * 8]
    line = " ".join(head.split())
    return line if len(line) <= length and len(head) == len(text) else line[: length - 1] + "…"


def _moment(ts: float | None) -> datetime | None:
    """`None` also for a time that no calendar holds, which other tools' files can carry."""
    try:
        return None if ts is None else datetime.fromtimestamp(ts, UTC)
    except (OverflowError, OSError, ValueError):
        return None

"""Objectives such as `p95<2s`, `cost<0.05` and `success>=99%`."""

import operator
import re
import unicodedata
from typing import Literal, NamedTuple

from backtrail.analysis.stats_model import Objective, Stats
from backtrail.errors import BacktrailError

Unit = Literal["ms", "usd", "share", "number"]

_FORM = re.compile(r"([a-z][\w. -]*?) *(<=|>=|<|>) *(\$?) *([1-9]\d{0,2}(?:,\d{3})+|\d*\.?\d+) *(%|[^\W\d]*)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_STATISTICS = ("mean", "p50", "p95", "p99")
_SPREADS: dict[str, tuple[str, Unit]] = {
    "duration": ("duration_ms", "ms"),
    "cost": ("cost_per_run", "usd"),
    "turns": ("turns_per_run", "number"),
    "input_tokens": ("input_tokens_per_run", "number"),
}
_RATES = ("success", "errors", "unhealthy", "tool_errors", "turn_limit")
_SYNONYMS = {"latency": "duration", "avg": "mean", "median": "p50", "error": "errors", "rate": "", "usd": ""}
_SUFFIX_SYNONYMS = {
    "sec": "s",
    "seconds": "s",
    "秒": "s",
    "毫秒": "ms",
    "m": "min",
    "分钟": "min",
    "美元": "usd",
}
_SUFFIXES: dict[Unit, dict[str, float]] = {
    "ms": {"ms": 1, "s": 1e3, "min": 6e4, "h": 3.6e6},
    "usd": {"": 1, "usd": 1},
    "share": {"": 1, "%": 0.01},
    "number": {"": 1, "k": 1e3},
}


class Slo(NamedTuple):
    text: str
    figure: str
    statistic: str
    unit: Unit
    comparison: str
    limit: float

    @property
    def needs_tools(self) -> bool:
        return self.figure == "tool_errors"


def parse_slo(text: str) -> Slo:
    plain = unicodedata.normalize("NFKC", text).strip().lower().replace("≤", "<=").replace("≥", ">=")
    if not (form := _FORM.fullmatch(plain)):
        raise _bad(text, "write a figure, then <, <=, > or >=, then a limit, as in p95<2s")
    words = [word for typed in re.split("[._ -]+", form[1]) if (word := _SYNONYMS.get(typed, typed))]
    statistics = [word for word in words if word in _STATISTICS]
    figure = "_".join(word for word in words if word not in _STATISTICS) or "duration"
    if len(statistics) > (figure in _SPREADS) or not (figure in _SPREADS or figure in _RATES):
        raise _bad(
            text,
            f"the figures are {', '.join(_RATES)}, and {', '.join(_SPREADS)}, "
            f"each of which may take one of {', '.join(_STATISTICS)}, as in cost.p95",
        )
    unit: Unit = _SPREADS[figure][1] if figure in _SPREADS else "share"
    suffix = _SUFFIX_SYNONYMS.get(form[5], form[5])
    if suffix not in _SUFFIXES[unit] or (form[3] and unit != "usd"):
        raise _bad(text, f"{figure} takes {' or '.join(known or 'no unit' for known in _SUFFIXES[unit])}")
    limit = round(float(form[4].replace(",", "")) * _SUFFIXES[unit][suffix], 12)
    # `errors<1` would always hold, and whoever types it means one percent, or one run.
    if unit == "share" and (limit > 1 or (limit == 1 and not suffix and form[2].startswith("<"))):
        raise _bad(text, "write a share as 0.95 or as 95%")
    return Slo(text, figure, next(iter(statistics), "mean"), unit, form[2], limit)


def check(slo: Slo, stats: Stats) -> Objective:
    actual = _actual(slo, stats)
    met = None if actual is None else _COMPARISONS[slo.comparison](round(actual, 12), slo.limit)
    # A cost that leaves calls out is only a floor: it can break a ceiling, and never prove one.
    if slo.figure == "cost" and stats.overall.unpriced_steps and met == slo.comparison.startswith("<"):
        met = None
    if stats.omitted_runs:
        met = None
    figure = f"{slo.statistic} {slo.figure}" if slo.figure in _SPREADS else slo.figure
    return Objective(slo.text, figure.replace("_", " "), slo.unit, actual, met)


def why_unknown(stats: Stats, objective: Objective) -> str:
    if stats.omitted_runs:
        return "these filters cannot count the pruned runs of this period. Add a later --since"
    return "no run has that figure" if objective.actual is None else "some model calls have no price"


def _actual(slo: Slo, stats: Stats) -> float | None:
    overall = stats.overall
    if slo.figure in _SPREADS:
        actual: float | None = getattr(getattr(overall, _SPREADS[slo.figure][0]), slo.statistic)
        return actual
    succeeded = overall.statuses["ok"] + overall.statuses["degraded"]
    failed = overall.statuses["failed"] + overall.statuses["crashed"]
    tools = stats.call_groups.get("tool", [])
    part, whole = {
        "success": (succeeded, succeeded + failed),
        "errors": (failed, succeeded + failed),
        "unhealthy": (overall.unhealthy, overall.runs),
        "turn_limit": (overall.turn_limit_hits, overall.runs),
        "tool_errors": (sum(tool.errors for tool in tools), sum(tool.calls for tool in tools)),
    }[slo.figure]
    return part / whole if whole else None


def _bad(text: str, advice: str) -> BacktrailError:
    return BacktrailError(f"Cannot read the objective {text!r}: {advice}.")

"""Which runs lie behind a percentile or an objective."""

from decimal import ROUND_FLOOR, Context

from backtrail.analysis.stats_model import CallStats, Filter, Objective, Stats
from backtrail.analysis.stats_slo import parse_slo

_FIGURES = {
    "duration": "duration_ms",
    "cost": "cost_usd",
    "turns": "llm_calls",
    "input_tokens": "input_tokens",
}
_AGAINST: dict[str, Filter] = {
    "success": {"status": "unsuccessful"},
    "errors": {"status": "unsuccessful"},
    "unhealthy": {"health": "unhealthy"},
    "turn_limit": {"note": "turn_limit"},
    "tool_errors": {"call_kind": "tool", "call_outcome": "failed"},
}
_PERCENTILE_ERROR = 0.01
_READABLE = Context(prec=4, rounding=ROUND_FLOOR)


def runs_from(figure: str, percentile: float | None, stats: Stats) -> Filter:
    """The runs at or above a percentile or a mean."""
    return {} if percentile is None else {"at_least": {figure: _bound(percentile, stats)}}


def calls_that(group: CallStats, outcome: str) -> Filter:
    """The runs in which a call of this tool or model `failed`, was `retried` or had a `fallback`."""
    return _calls_of(group) | {"call_outcome": outcome}


def calls_from(group: CallStats, percentile_ms: float | None, stats: Stats) -> Filter:
    """The runs in which a call of this tool or model took at least so long."""
    return _calls_of(group) | ({} if percentile_ms is None else {"call_ms": _bound(percentile_ms, stats)})


def runs_against(objective: Objective, stats: Stats) -> Filter:
    """The runs that count against an objective, or all of them if no filter picks those out."""
    slo = parse_slo(objective.slo)
    if figure := _FIGURES.get(slo.figure):
        return {"at_least": {figure: slo.limit}} if slo.comparison.startswith("<") else {}
    return dict(_AGAINST[slo.figure])


def _calls_of(group: CallStats) -> Filter:
    return group.filter | {"call_kind": "tool" if "tool" in group.filter else "llm"}


def _bound(percentile: float, stats: Stats) -> float:
    """It errs low, to take in the run that set the percentile."""
    least = percentile if stats.exact else percentile * (1 - _PERCENTILE_ERROR)
    return float(_READABLE.create_decimal(repr(least)))

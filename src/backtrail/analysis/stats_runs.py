"""Which runs lie behind a percentile or an objective."""

from decimal import ROUND_FLOOR, Context

from backtrail.analysis.stats_model import Filter, Objective, Stats
from backtrail.analysis.stats_slo import parse_slo

_FIGURES = {
    "duration": "duration_ms",
    "cost": "cost_usd",
    "turns": "llm_calls",
    "input_tokens": "input_tokens",
}
_PERCENTILE_ERROR = 0.01
_READABLE = Context(prec=4, rounding=ROUND_FLOOR)


def runs_from(figure: str, percentile: float | None, stats: Stats) -> Filter:
    """The runs at or above a percentile or a mean. The bound errs low, to take in the run that set it."""
    if percentile is None:
        return {}
    least = percentile if stats.exact else percentile * (1 - _PERCENTILE_ERROR)
    return {"at_least": {figure: float(_READABLE.create_decimal(repr(least)))}}


def runs_against(objective: Objective, stats: Stats) -> Filter:
    """The runs that count against an objective, or all of them if no filter picks those out."""
    slo = parse_slo(objective.slo)
    if figure := _FIGURES.get(slo.figure):
        return {"at_least": {figure: slo.limit}} if slo.comparison.startswith("<") else {}
    ended_badly = {"status": max("failed", "crashed", key=stats.overall.statuses.__getitem__)}
    by_figure: dict[str, Filter] = {
        "success": ended_badly,
        "errors": ended_badly,
        "unhealthy": {"health": "unhealthy"},
        "turn_limit": {"note": "turn_limit"},
    }
    return by_figure.get(slo.figure, {})

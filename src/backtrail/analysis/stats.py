"""Rates, means and percentiles, from the figures that a store has added up."""

import time
from collections.abc import Collection
from typing import Any, get_args

from backtrail.analysis.intervals import counted_percentile, wilson
from backtrail.analysis.stats_model import (
    CallStats,
    ErrorStats,
    Figures,
    Filter,
    Grouping,
    RunStats,
    Spread,
    Stats,
    Tally,
)
from backtrail.model.run import RunStatus

CALL_GROUPINGS = ("tool", "model")

_DAY_S = 86_400
_FILTER_FIELDS = {"prompt": "prompt_hash", "schema": "schema_hash"}


def dimensions_for(groupings: Collection[Grouping]) -> list[str]:
    """What a store must tally for `statistics_of`."""
    return ["all", *groupings, *["error"] * any(grouping in CALL_GROUPINGS for grouping in groupings)]


def statistics_of(tally: Tally) -> Stats:
    groups = tally.groups
    errors = [_error_stats(key, figures, tally) for key, figures in groups.get("error", {}).items()]
    errors.sort(key=lambda error: (-error.errors, -error.retries, error.name, error.type))
    run_groups, call_groups = {}, {}
    for grouping, by_key in groups.items():
        if grouping in CALL_GROUPINGS:
            calls = (_call_stats(grouping, key, figures, errors) for key, figures in by_key.items())
            call_groups[grouping] = sorted(calls, key=lambda group: (-group.calls, group.key))
        elif grouping == "day":
            days = sorted(by_key, key=int)
            run_groups[grouping] = [_day_stats(int(day), by_key[day], tally.utc_offset_s) for day in days]
        elif grouping in get_args(Grouping):
            runs = (_run_stats(key, _filter(grouping, key), figures) for key, figures in by_key.items())
            run_groups[grouping] = sorted(runs, key=lambda group: (-group.runs, group.key))
    return Stats(
        overall=_run_stats("", {}, groups["all"].get("", Figures())),
        run_groups=run_groups,
        call_groups=call_groups,
        errors=errors,
        exact=tally.exact,
        pruned_runs=tally.pruned_runs,
        omitted_runs=tally.omitted_runs,
    )


def _filter(grouping: str, key: str) -> Filter:
    return {"tags": [key]} if grouping == "tag" else {_FILTER_FIELDS.get(grouping, grouping): key}


def _day_stats(day: int, figures: Figures, utc_offset_s: int) -> RunStats:
    since = day * _DAY_S - utc_offset_s
    date = time.strftime("%Y-%m-%d", time.gmtime(max(day, 0) * _DAY_S))
    return _run_stats(date, {"since": since, "until": since + _DAY_S}, figures)


def _run_stats(key: str, filter: Filter, figures: Figures) -> RunStats:
    statuses = {status: _count(figures, status) for status in get_args(RunStatus)}
    succeeded = statuses["ok"] + statuses["degraded"]
    ended = succeeded + statuses["failed"] + statuses["crashed"]
    return RunStats(
        **_common(key, filter, figures),
        statuses=statuses,
        success_rate=succeeded / ended if ended else None,
        success_interval=wilson(succeeded, ended) if ended else None,
        unhealthy=_count(figures, "unhealthy"),
        turn_limit_hits=_count(figures, "turn_limit"),
        llm_calls=_count(figures, "llm_calls"),
        tool_calls=_count(figures, "tool_calls"),
        cost_per_run=_spread(figures, "cost_usd"),
        turns_per_run=_spread(figures, "llm_calls"),
        input_tokens_per_run=_spread(figures, "input_tokens"),
    )


def _call_stats(grouping: str, name: str, figures: Figures, errors: list[ErrorStats]) -> CallStats:
    own = (error for error in errors if error.name == name and grouping in error.filter)
    return CallStats(
        **_common(name, _filter(grouping, name), figures),
        calls=_count(figures, "calls"),
        errors=_count(figures, "errors"),
        error_rate=_count(figures, "errors") / _count(figures, "calls"),
        errors_by_type={error.type: error.errors for error in own if error.errors},
        cache_read_tokens=_tokens(figures, "cache_read_tokens"),
        input_tokens_per_call=_spread(figures, "input_tokens"),
    )


def _error_stats(key: str, figures: Figures, tally: Tally) -> ErrorStats:
    kind, error_type, name = key.split("\t", 2)
    grouping = "tool" if kind == "tool" else "model"
    calls = _count(tally.groups.get(grouping, {}).get(name, Figures()), "calls")
    errors, retries = _count(figures, "errors"), _count(figures, "retries")
    backoff_ms = _sum(figures, "backoff_ms")
    return ErrorStats(
        kind=kind,
        name=name,
        type=error_type,
        filter={grouping: name, "call_kind": kind, "error_type": error_type},
        runs=_count(figures, "runs"),
        errors=errors,
        error_rate=errors / calls if calls else None,
        retries=retries,
        mean_backoff_ms=backoff_ms / retries if retries and backoff_ms is not None else None,
    )


def _common(key: str, filter: Filter, figures: Figures) -> dict[str, Any]:
    return {
        "key": key,
        "filter": filter,
        **{name: _count(figures, name) for name in ("runs", "unpriced_steps", "retries", "fallbacks")},
        **{name: _tokens(figures, name) for name in ("input_tokens", "output_tokens")},
        "cost_usd": _sum(figures, "cost_usd"),
        "duration_ms": _spread(figures, "duration_ms"),
    }


def _spread(figures: Figures, name: str) -> Spread:
    total, counts = _sum(figures, name), figures.spreads.get(name, {})
    mean = None if total is None else total / figures.sums[f"{name}#"]
    values = (mean, *(counted_percentile(counts, percent) for percent in (50, 95, 99)))
    return Spread(*(None if value is None else round(value, 9) for value in values))


def _count(figures: Figures, name: str) -> int:
    return round(figures.sums.get(name, 0))


def _sum(figures: Figures, name: str) -> float | None:
    return round(figures.sums.get(name, 0), 9) if figures.sums.get(f"{name}#") else None


def _tokens(figures: Figures, name: str) -> int | None:
    return None if (total := _sum(figures, name)) is None else round(total)

"""The dashboard: statistics of many runs, each figure with a link to the runs behind it."""

from collections import ChainMap
from datetime import date, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response

from backtrail.analysis.stats_model import Filter, Grouping, RunStats
from backtrail.analysis.stats_runs import calls_from, calls_that, runs_against, runs_from
from backtrail.store.base import RunSummary
from backtrail.web.filters import filters_in, narrowed, read_filters
from backtrail.web.links import url
from backtrail.web.pages.runs import INDEXING_S
from backtrail.web.visit import Visit

_PERIOD_DAYS = (1, 7, 30, 90)
_MAX_DAYS = 90
_COUNTED_BY: dict[str, Filter] = {
    "success_rate": {"status": "successful"},
    "retries": {"call_outcome": "retried"},
    "fallbacks": {"call_outcome": "fallback"},
}


def dashboard(visit: Visit) -> Response:
    filters = filters_in(visit.query)
    query = read_filters(filters, limit=None)
    groupings: list[Grouping] = ["day", "name", "tool", "model", "finding", "prompt"]
    stats = visit.workspace.stats(query, by=groupings, within_s=INDEXING_S)

    def runs_of(*parts: Filter, **more: Any) -> str:
        return url("/", **filters | narrowed(query, ChainMap(more, *parts)))

    def latest_of(group: RunStats) -> RunSummary | None:
        return next(iter(visit.workspace.summaries(replace(query, limit=1, **group.filter))), None)

    def behind(figure: str, group: RunStats) -> str:
        """The runs behind one of a group's figures, such as `statuses.failed` or `duration_ms.p95`."""
        name, _, part = figure.partition(".")
        if name == "duration_ms":
            return runs_of(group.filter, runs_from(name, getattr(group.duration_ms, part), stats))
        return runs_of(group.filter, {"status": part} if name == "statuses" else _COUNTED_BY.get(name, {}))

    # Whole days, since the store has those added up already.
    periods = {days: str(date.today() - timedelta(days - 1)) for days in _PERIOD_DAYS}
    days = _calendar(stats.run_groups["day"])
    return visit.page(
        "reliability.html",
        stats=stats,
        days=days,
        uncharted=stats.overall.runs - sum(group.runs for _, group in days if group),
        filters=filters,
        periods=periods,
        runs_of=runs_of,
        latest_of=latest_of,
        behind=behind,
        calls_that=calls_that,
        calls_from=partial(calls_from, stats=stats),
        runs_from=partial(runs_from, stats=stats),
        runs_against=partial(runs_against, stats=stats),
    )


def _calendar(groups: list[RunStats]) -> list[tuple[date, RunStats | None]]:
    """Each day up to the last with runs, those with none too, so that the time axis is even."""
    if not (by_day := {date.fromisoformat(group.key): group for group in groups}):
        return []
    last = max(by_day)
    first = min(day for day in by_day if (last - day).days < _MAX_DAYS)
    length = max((last - first).days + 1, 7)
    return [(day, by_day.get(day)) for day in (last - timedelta(back) for back in reversed(range(length)))]

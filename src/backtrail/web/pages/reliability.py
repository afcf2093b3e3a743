"""The dashboard: statistics of many runs, each figure with a link to the runs behind it."""

from datetime import date, timedelta
from functools import partial
from typing import Any

from starlette.responses import Response

from backtrail.analysis.stats_model import Filter, RunStats
from backtrail.analysis.stats_runs import runs_against, runs_from
from backtrail.web.filters import as_filters, filters_in, read_filters
from backtrail.web.links import url
from backtrail.web.pages.runs import INDEXING_S
from backtrail.web.visit import Visit

_PERIOD_DAYS = (1, 7, 30, 90)
_MAX_DAYS = 90


def dashboard(visit: Visit) -> Response:
    filters = filters_in(visit.query)
    stats = visit.workspace.stats(
        read_filters(filters, limit=None),
        by=("day", "name", "tool", "model", "finding", "prompt"),
        within_s=INDEXING_S,
    )

    def runs_of(fields: Filter | None = None, /, **more: Any) -> str:
        return url("/", **filters | as_filters(fields or {}) | more)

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

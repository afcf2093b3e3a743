"""Joins the store's tallies to the analysis of many runs."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from backtrail.analysis.stats import dimensions_for, statistics_of
from backtrail.analysis.stats_drift import Point, find_drift
from backtrail.analysis.stats_model import Grouping, Stats
from backtrail.analysis.stats_slo import Slo, check
from backtrail.store import queries
from backtrail.store.base import RunQuery
from backtrail.store.interface import Sql, Store, all_of
from backtrail.store.tallies import tally

_DRIFT_SAMPLE_RUNS = 2000
_POINT_COLUMNS = (
    "runs.id, runs.name, runs.time, runs.cost_usd, runs.duration_ms, runs.input_tokens, runs.output_tokens, "
    "runs.llm_calls, runs.tool_calls, runs.retries"
)


def statistics(
    store: Store, query: RunQuery, by: Collection[Grouping], slos: Sequence[Slo], drift: bool
) -> Stats:
    groupings = dict.fromkeys(by)
    if any(slo.needs_tools for slo in slos):
        groupings["tool"] = None
    # Otherwise a run that is pruned meanwhile could count twice: as itself, and in the daily figures.
    with store.snapshot():
        stats = statistics_of(tally(store, query, dimensions_for(groupings)))
        if drift:
            points = _sample(store, query, stats.overall.runs - stats.pruned_runs)
            stats.drift = find_drift(points, partial(_count_labels, store))
    stats.slos = [check(slo, stats) for slo in slos]
    return stats


def _sample(store: Store, query: RunQuery, runs: int) -> list[Point]:
    # A fork is an experiment, and says nothing of how its agent has changed.
    timed = Sql("runs.started_at IS NOT NULL AND runs.origin != 'fork' AND runs.status != 'running'")
    condition = all_of(
        [store.sample(runs // _DRIFT_SAMPLE_RUNS + 1), queries.within_limit(store, query), timed]
    )
    return [Point(*row) for row in queries.select(store, _POINT_COLUMNS, condition)]


def _count_labels(store: Store, points: Sequence[Point]) -> Counter[tuple[str, str]]:
    condition = store.among("runs.id", [point.id for point in points])
    return Counter(queries.select(store, "labels.kind, labels.value", condition, child="labels"))

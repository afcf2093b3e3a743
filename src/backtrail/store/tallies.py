"""Statistics as figures that only ever add up, worked out in the database.

A percentile comes from counts per bucket of values. So the figures of two sets of runs add up to those
of both, which lets a store keep them day by day, and after the runs are gone.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from backtrail.analysis.stats_model import Figures, Tally
from backtrail.model.run import REHEARSALS
from backtrail.store.base import RunQuery
from backtrail.store.interface import DAY_S, Sql, Store, all_of
from backtrail.store.queries import NO_REHEARSAL, RUN_FIGURES, count, select, where, within_limit

EXACT_UP_TO_RUNS = 5000
"""Beyond this many runs, percentiles are within 1% of the exact ones."""

_BUCKETS_PER_E = 50
_ZERO_BUCKET = -9999
# Sums are kept in whole small units, so that taking a run out again leaves exactly nothing.
_UNITS = {"cost_usd": 1e9, "duration_ms": 1e3, "backoff_ms": 1e3}
_Amounts = Counter[tuple[Any, ...]]
"""By key, metric and bucket."""


class Cell(NamedTuple):
    day: int
    name: str
    dimension: str
    key: str
    metric: str
    """`x` is a sum, `x#` counts the runs or steps in which x is known, and `x~` counts them by bucket."""
    bucket: float
    amount: float


class _Measure(NamedTuple):
    child: str | None
    key: str
    condition: str
    counts: dict[str, str]
    figures: dict[str, str]
    """Those that may be unknown."""
    spreads: tuple[str, ...]
    """The figures that have percentiles."""


_STATUSES = ("ok", "degraded", "failed", "crashed", "paused", "running")
_RUN_COUNTS = {
    "runs": "1",
    **{status: f"runs.status = '{status}'" for status in _STATUSES},
    "unhealthy": "coalesce(runs.health, '') = 'unhealthy'",
    **{
        name: f"runs.{name}"
        for name in ("tool_calls", "unpriced_steps", "retries", "fallbacks", "turn_limit")
    },
}
_STEP_COUNTS = {
    "runs": "steps.is_first",
    "calls": "1",
    "errors": "steps.error_type IS NOT NULL",
    "retries": "CASE WHEN steps.attempts > 1 THEN steps.attempts - 1 ELSE 0 END",
    "fallbacks": "steps.fallback",
}
_TOOL_FIGURES = {name: f"steps.{name}" for name in ("duration_ms", "cost_usd")}
_MODEL_FIGURES = _TOOL_FIGURES | {
    name: f"steps.{name}" for name in ("input_tokens", "output_tokens", "cache_read_tokens")
}
_UNPRICED = {"unpriced_steps": "steps.cost_usd IS NULL AND steps.status = 'ok'"}
_RUN_SPREADS = ("duration_ms", "cost_usd")

MEASURES = {
    "all": _Measure(None, "''", "1", _RUN_COUNTS, RUN_FIGURES, (*_RUN_SPREADS, "llm_calls", "input_tokens")),
    **{
        kind: _Measure(
            "labels", "labels.value", f"labels.kind = '{kind}'", _RUN_COUNTS, RUN_FIGURES, _RUN_SPREADS
        )
        for kind in ("tag", "finding", "prompt", "schema")
    },
    "tool": _Measure(
        "steps",
        "steps.name",
        "steps.kind = 'tool' AND NOT steps.served",
        _STEP_COUNTS,
        _TOOL_FIGURES,
        ("duration_ms",),
    ),
    "model": _Measure(
        "steps",
        "steps.name",
        "steps.kind = 'llm' AND NOT steps.served",
        _STEP_COUNTS | _UNPRICED,
        _MODEL_FIGURES,
        ("duration_ms", "input_tokens"),
    ),
    "error": _Measure(
        "errors",
        "errors.kind || '\t' || errors.type || '\t' || errors.name",
        "1",
        {"runs": "1", "errors": "errors.failures", "retries": "errors.retries"},
        {"backoff_ms": "errors.backoff_ms"},
        (),
    ),
}
# Every cell has a day and a name, so these two are other ways to add up the cells of `all`.
_REGROUPED = ("day", "name")


def daily_cells(store: Store, runs: Sql, dimensions: Iterable[str] = MEASURES) -> list[Cell]:
    """The figures of some runs, for each day and agent."""
    condition = all_of([runs, NO_REHEARSAL])
    return [
        Cell(day, name, dimension, *rest)
        for dimension in dimensions
        for day, name, *rest in _scan(
            store, MEASURES[dimension], "runs.day, runs.name", condition, exact=False
        )
    ]


def lasting_cells(store: Store, runs: Sql) -> list[Cell]:
    """What is kept of pruned runs. A tag can name a person, and could then never be erased."""
    return daily_cells(store, runs, [dimension for dimension in MEASURES if dimension != "tag"])


def tally(store: Store, query: RunQuery, dimensions: Collection[str]) -> Tally:
    """The figures of the matching runs, and of pruned ones if the query filters only by name and time."""
    condition = within_limit(store, query)
    exact = count(store, condition, EXACT_UP_TO_RUNS + 1) <= EXACT_UP_TO_RUNS
    result = Tally(exact=exact, utc_offset_s=store.utc_offset_s())
    plain = RunQuery(name=query.name, since=query.since, until=query.until, limit=None)
    days, edges = _whole_days(store, plain, result.utc_offset_s)
    pruned_runs = 0 if query.limit else _count_pruned(store, days)
    is_plain = replace(query, tags=tuple(query.tags)) == plain
    if not is_plain:
        result.omitted_runs = pruned_runs
    elif pruned_runs:
        result.exact, result.pruned_runs = False, pruned_runs
    # If most runs match, it is quicker to start from the tallies of all, and take the rest away.
    may_subtract = not (exact or is_plain or query.origin in REHEARSALS)
    unwanted = store.complement(condition, where(store, plain)) if may_subtract else None
    scanned, tallied = [(condition, 1)], None
    if unwanted or (is_plain and not exact):
        current, others = store.tallied()
        tallied = all_of([days, current])
        parts = [*edges, all_of([others, days, NO_REHEARSAL])] if others else edges
        scanned = [(part, 1) for part in parts if count(store, part, 1)]
        scanned += [(unwanted, -1)] if unwanted else []
    for dimension in dimensions:
        groups = result.groups[dimension] = {}
        measure = MEASURES.get(dimension) or MEASURES["all"]._replace(
            key=f"runs.{dimension}", spreads=_RUN_SPREADS
        )
        amounts = _kept(store, "tallies", dimension, measure, tallied) if tallied else Counter()
        for part, sign in scanned:
            for _, key, metric, bucket, amount in _scan(store, measure, "''", part, exact=exact):
                amounts[key, metric, bucket] += sign * amount
        _add(groups, amounts, exact=exact)
        if result.pruned_runs:
            _add(groups, _kept(store, "history", dimension, measure, days), exact=False)
    return result


def _count_pruned(store: Store, days: Sql) -> int:
    totals = "history AS runs WHERE dimension = 'all' AND metric = 'runs'"
    sql = f"SELECT sum(amount) FROM {totals} AND {days.text}"
    return int(store.rows(sql, days.params)[0][0] or 0)


def _whole_days(store: Store, query: RunQuery, utc_offset_s: int) -> tuple[Sql, list[Sql]]:
    """A condition for the days that lie wholly within the query, and one for the runs at each end.

    The first suits runs and cells alike, since both have a day and a name.
    """
    conditions, edges = [Sql("runs.name = ?", [query.name])] if query.name is not None else [], []
    after = query.since
    if query.since is not None:
        first = math.ceil((query.since + utc_offset_s) / DAY_S)
        conditions.append(Sql("runs.day >= ?", [first]))
        after = min(first * DAY_S - utc_offset_s, math.inf if query.until is None else query.until)
        edges.append(replace(query, until=after))
    if query.until is not None:
        last = math.floor((query.until + utc_offset_s) / DAY_S)
        conditions.append(Sql("runs.day < ?", [last]))
        edges.append(replace(query, since=max(last * DAY_S - utc_offset_s, after or 0)))
    return all_of(conditions), [where(store, edge) for edge in edges]


def _scan(
    store: Store, measure: _Measure, grouping: str, runs: Sql, *, exact: bool
) -> Iterator[tuple[Any, ...]]:
    """Rows of the `grouping` columns, a key, a metric, a bucket and an amount."""
    condition = all_of([runs, Sql(measure.condition)])
    keys = [*grouping.split(", "), measure.key]
    width, columns = len(keys), ", ".join(f"{key} AS key{index}" for index, key in enumerate(keys))
    group_by = "GROUP BY " + ", ".join(f"key{index}" for index in range(width))
    sums = {name: f"sum({value})" for name, value in measure.counts.items()}
    for name, value in measure.figures.items():
        sums |= {name: f"sum(round({value} * {_UNITS.get(name, 1.0)}))", f"{name}#": f"count({value})"}
    for row in select(store, f"{columns}, {', '.join(sums.values())}", condition, group_by, measure.child):
        yield from (
            (*row[:width], name, 0, amount) for name, amount in zip(sums, row[width:], strict=True) if amount
        )
    for name in measure.spreads:
        value = measure.figures[name]
        logarithm = (
            f"CASE WHEN {value} > 0 THEN round(ln({value}) * {_BUCKETS_PER_E}) ELSE {_ZERO_BUCKET} END"
        )
        known = all_of([condition, Sql(f"{value} IS NOT NULL")])
        counts = f"{columns}, '{name}~', {value if exact else logarithm} AS bucket, count(*)"
        yield from select(store, counts, known, f"{group_by}, bucket", measure.child)


def _kept(store: Store, table: str, dimension: str, measure: _Measure, days: Sql) -> _Amounts:
    key, stored_as = (dimension, "all") if dimension in _REGROUPED else ("key", dimension)
    unwanted = {f"{name}~" for name in MEASURES[stored_as].spreads if name not in measure.spreads}
    condition = all_of(
        [Sql("dimension = ?", [stored_as]), days, *(Sql("metric != ?", [m]) for m in unwanted)]
    )
    sql = f"SELECT {key}, metric, bucket, sum(amount) FROM {table} AS runs WHERE {condition.text}"
    rows = store.rows(f"{sql} GROUP BY {key}, metric, bucket", condition.params)
    return Counter({row[:3]: row[3] for row in rows})


def _add(groups: dict[str, Figures], amounts: _Amounts, *, exact: bool) -> None:
    for (key, metric, bucket), amount in (+amounts).items():
        if (figures := groups.get(str(key))) is None:
            figures = groups[str(key)] = Figures()
        if metric.endswith("~"):
            counts = figures.spreads.setdefault(metric[:-1], {})
            value = bucket if exact else _middle(bucket, whole=metric[:-1] not in _UNITS)
            counts[value] = counts.get(value, 0) + amount
        else:
            figures.sums[metric] = figures.sums.get(metric, 0) + amount / _UNITS.get(metric, 1)


def _middle(bucket: float, *, whole: bool) -> float:
    value = 0.0 if bucket == _ZERO_BUCKET else math.exp(bucket / _BUCKETS_PER_E)
    return round(value) if whole else value

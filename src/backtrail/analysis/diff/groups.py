"""How one group of runs differs from another, and whether chance would explain it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from backtrail.analysis.diff.runs import Unit
from backtrail.analysis.intervals import Sample, mean_difference, rate_difference
from backtrail.model.run import total

if TYPE_CHECKING:
    from backtrail.store.base import RunSummary

CONFIDENCE = 0.95
MIN_RUNS = 5
"""Fewer values may agree by luck, and a mean of them would then seem exact."""

Verdict = Literal["higher", "lower", "no clear difference", "too few runs"]
Measure = tuple[str, Unit]


class Comparison(msgspec.Struct, kw_only=True):
    """A mean or a rate in both groups. The change, its interval and the verdict are of B against A."""

    name: str
    unit: Unit
    a: float
    b: float
    runs_a: int
    """How many runs of the group know this figure."""
    runs_b: int
    change: float
    low: float | None
    high: float | None
    verdict: Verdict


class GroupDiff(msgspec.Struct, kw_only=True):
    runs_a: int
    runs_b: int
    left_out: int
    """Runs that are in both groups, or have not ended."""
    confidence: float
    """That all the intervals hold at once."""
    verdict: Literal["differ", "no clear difference"]
    measures: list[Comparison]


def diff_groups(a: Sequence["RunSummary"], b: Sequence["RunSummary"]) -> GroupDiff:
    shared = {run.id for run in a} & {run.id for run in b}
    left_out = shared | {run.id for run in (*a, *b) if run.status == "running"}
    a, b = ([run for run in group if run.id not in left_out] for group in (a, b))
    values_a, values_b = _values(a), _values(b)
    measures = [measure for measure in values_a if measure in values_b]
    # Bonferroni: at 95% each, one of eight measures would differ by chance in a third of comparisons.
    each = 1 - (1 - CONFIDENCE) / max(len(measures), 1)
    compared = [_compare(measure, values_a[measure], values_b[measure], each) for measure in measures]
    differ = any(comparison.verdict in ("higher", "lower") for comparison in compared)
    return GroupDiff(
        runs_a=len(a),
        runs_b=len(b),
        left_out=len(left_out),
        confidence=CONFIDENCE,
        verdict="differ" if differ else "no clear difference",
        measures=compared,
    )


def _values(group: Sequence["RunSummary"]) -> dict[Measure, list[float]]:
    values: dict[Measure, list[float]] = defaultdict(list)
    for run in group:
        for measure, value in _measures(run):
            if value is not None:
                values[measure].append(value)
    return values


def _measures(run: "RunSummary") -> Iterator[tuple[Measure, float | None]]:
    yield ("failed", "rate"), run.status in ("failed", "crashed")
    yield ("degraded", "rate"), run.status == "degraded"
    yield ("unhealthy", "rate"), None if run.health is None else run.health == "unhealthy"
    yield ("time", "ms"), run.duration_ms
    yield ("model calls", "count"), run.llm_calls
    yield ("tool calls", "count"), run.tool_calls
    yield ("retries", "count"), run.retries
    yield ("tokens", "tokens"), total([run.input_tokens, run.output_tokens])
    yield ("cost", "usd"), None if run.unpriced_steps else run.cost_usd
    # A run that was scored again counts once, by its latest score.
    for name, value in {score.name: score.value for score in run.scores}.items():
        if isinstance(value, int | float):
            yield (f"score {name}", "rate" if isinstance(value, bool) else "count"), value


def _compare(measure: Measure, a: list[float], b: list[float], confidence: float) -> Comparison:
    name, unit = measure
    before, after = Sample.of(a), Sample.of(b)
    low = high = None
    verdict: Verdict = "too few runs"
    if min(len(a), len(b)) >= MIN_RUNS:
        if unit == "rate":
            low, high = rate_difference(sum(b), len(b), sum(a), len(a), confidence)
        else:
            low, high = mean_difference(after, before, confidence)
        # Means of equal values can differ in their last bits.
        low, high = round(low, 12), round(high, 12)
        verdict = "higher" if low > 0 else "lower" if high < 0 else "no clear difference"
    return Comparison(
        name=name,
        unit=unit,
        a=before.mean,
        b=after.mean,
        runs_a=len(a),
        runs_b=len(b),
        change=round(after.mean - before.mean, 12),
        low=low,
        high=high,
        verdict=verdict,
    )

"""Finds where an agent's cost or latency shifted, and what else changed then."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

from backtrail.analysis.intervals import percentile, t_quantile
from backtrail.analysis.stats_model import Drift
from backtrail.model import formatting

_MIN_RUNS = 5
"""On each side of a shift."""
_MIN_RATIO = 1.25
_MIN_CHANGE = {"cost_usd": 0.0, "duration_ms": 20.0}
# The best of many splits is taken, so each must be far surer than 95%.
_CONFIDENCE = 0.9999
_NEAR_RUNS = 100
_LABEL_NAMES = {
    "prompt": "system prompt",
    "schema": "tool schemas",
    "model": "model",
    "commit": "commit",
    "tool": "tool",
    "tag": "tag",
    "error": "error",
}
_FIGURE_NAMES = {
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "llm_calls": "model calls",
    "tool_calls": "tool calls",
    "retries": "retries",
}


class Point(NamedTuple):
    """One run."""

    id: str
    name: str
    time: float
    cost_usd: float | None
    duration_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    llm_calls: int
    tool_calls: int
    retries: int


CountLabels = Callable[[Sequence[Point]], Counter[tuple[str, str]]]
"""How many of some runs have each label, by its kind and value."""


def find_drift(points: Sequence[Point], count_labels: CountLabels) -> list[Drift]:
    """The clearest shift in each agent's cost and in its duration, if it has one."""
    by_name: dict[str, list[Point]] = {}
    for point in sorted(points, key=lambda point: point.time):
        by_name.setdefault(point.name, []).append(point)
    found = (
        _drift(runs, figure, count_labels)
        for runs in by_name.values()
        for figure in ("cost_usd", "duration_ms")
    )
    return [drift for drift in found if drift]


def _drift(
    points: Sequence[Point], figure: Literal["cost_usd", "duration_ms"], count_labels: CountLabels
) -> Drift | None:
    known = [point for point in points if (getattr(point, figure) or 0) > 0]
    values = [getattr(point, figure) for point in known]
    if not (split := _clearest_split([math.log(value) for value in values])):
        return None
    before, after = percentile(values[:split], 50) or 0, percentile(values[split:], 50) or 0
    if max(before, after) < _MIN_RATIO * min(before, after) or abs(after - before) < _MIN_CHANGE[figure]:
        return None
    earlier, later = known[:split][-_NEAR_RUNS:], known[split:][:_NEAR_RUNS]
    changed = [*_changed_labels(earlier, later, count_labels), *_changed_figures(earlier, later)]
    name, at = later[0].name, later[0].time
    word, form = ("cost", formatting.cost) if figure == "cost_usd" else ("duration", formatting.duration)
    summary = (
        f"The median {word} of {name} {'rose' if after > before else 'fell'} from {form(before)} to "
        f"{form(after)} at {formatting.local_time(at)}. "
    ) + (
        f"With it changed: {'; '.join(changed)}." if changed else "Nothing that was recorded changed with it."
    )
    return Drift(
        name=name,
        figure=figure,
        at=at,
        before=before,
        after=after,
        changed=changed,
        summary=summary,
        filter={"name": name, "since": at},
    )


def _clearest_split(values: Sequence[float]) -> int | None:
    """The position at which the mean shifts most surely, if chance does not explain that."""
    size = len(values)
    if size < 2 * _MIN_RUNS:
        return None
    mean = math.fsum(values) / size
    sums = list(accumulate((value - mean for value in values), initial=0.0))
    explained, split = max(
        (sums[split] ** 2 * size / (split * (size - split)), split)
        for split in range(_MIN_RUNS, size - _MIN_RUNS + 1)
    )
    noise = (math.fsum((value - mean) ** 2 for value in values) - explained) / (size - 2)
    return split if explained > noise * t_quantile(_CONFIDENCE, size - 2) ** 2 else None


def _changed_labels(
    earlier: Sequence[Point], later: Sequence[Point], count_labels: CountLabels
) -> Iterator[str]:
    before, after = count_labels(earlier), count_labels(later)
    shifts = {
        label: after[label] / len(later) - before[label] / len(earlier) for label in sorted(before | after)
    }
    for kind, name in _LABEL_NAMES.items():
        gone = ", ".join(value for (of, value), shift in shifts.items() if of == kind and shift <= -0.5)
        new = ", ".join(value for (of, value), shift in shifts.items() if of == kind and shift >= 0.5)
        if gone or new:
            yield (
                f"{name} {gone} → {new}"
                if gone and new
                else f"new {name} {new}"
                if new
                else f"no more {name} {gone}"
            )


def _changed_figures(earlier: Sequence[Point], later: Sequence[Point]) -> Iterator[str]:
    for figure, name in _FIGURE_NAMES.items():
        before, after = (
            percentile([value for point in side if (value := getattr(point, figure)) is not None], 50)
            for side in (earlier, later)
        )
        if before is not None and after is not None and max(before, after) > _MIN_RATIO * min(before, after):
            yield f"{name} per run {formatting.number(before)} → {formatting.number(after)}"

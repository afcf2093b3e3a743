"""Where a run's time went. Time in which calls overlap is counted once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from backtrail.analysis.results import reported_failure
from backtrail.model.run import Run, Step, total


class TimeSplit(msgspec.Struct, kw_only=True):
    """The three parts add up to the total. A step's time includes its retries and their waits."""

    total_ms: float | None
    model_ms: float | None
    tool_ms: float | None
    """While a tool ran and no model call did, so a tool that asks a model is not counted twice."""
    other_ms: float | None


class ToolTotal(msgspec.Struct, kw_only=True):
    name: str
    calls: int
    retries: int
    errors: dict[str, int]
    """Failed attempts by type, and results that report a failure. The commonest comes first."""
    total_ms: float | None
    slowest_ms: float | None
    cost_usd: float | None


def elapsed_ms(run: Run) -> float | None:
    """The run's length or, while it is running, the time up to its latest event."""
    end = _latest(run)
    return None if run.started_at is None or end is None else round((end - run.started_at) * 1000, 3)


def time_split(run: Run) -> TimeSplit:
    if (whole := elapsed_ms(run)) is None:
        return TimeSplit(total_ms=None, model_ms=None, tool_ms=None, other_ms=None)
    model, tools, busy = (busy_ms(run, steps) for steps in (run.llm_steps, run.tool_steps, run.steps))
    return TimeSplit(
        total_ms=whole,
        model_ms=model,
        tool_ms=None if tools is None else round((busy or 0) - (model or 0), 3),
        other_ms=round(max(whole - (busy or 0), 0), 3),
    )


def tool_totals(run: Run) -> list[ToolTotal]:
    """One total for each tool, the one that took longest first."""
    by_name: dict[str, list[Step]] = defaultdict(list)
    for step in run.tool_steps:
        by_name[step.name].append(step)
    totals = [
        ToolTotal(
            name=name,
            calls=len(steps),
            retries=retries(steps),
            errors=dict(Counter(error for step in steps for error in _errors(step)).most_common()),
            total_ms=busy_ms(run, steps),
            slowest_ms=max(((end - start) * 1000 for start, end in _periods(run, steps)), default=None),
            cost_usd=total(step.cost_usd for step in steps),
        )
        for name, steps in by_name.items()
    ]
    return sorted(totals, key=lambda tool: (-(tool.total_ms or 0), -tool.calls))


def retries(steps: Iterable[Step]) -> int:
    return sum(len(step.attempts[1:]) for step in steps)


def _errors(step: Step) -> list[str]:
    failed = (attempt for attempt in step.attempts if attempt.status in ("error", "timeout"))
    errors = [attempt.error.type if attempt.error else attempt.status for attempt in failed]
    return [*errors, "reported failure"] if step.status == "ok" and reported_failure(step.output) else errors


def _latest(run: Run) -> float | None:
    if run.ended_at is None and run.started_at is not None and run.events:
        return run.events[-1].ts
    return run.ended_at


def _periods(run: Run, steps: Iterable[Step]) -> list[tuple[float, float]]:
    """A step that never ended ran for as long as the run is known to have."""
    latest = _latest(run)
    ends = ((step.started_at, latest if step.status == "running" else step.ended_at) for step in steps)
    return [(start, max(start, end)) for start, end in ends if start is not None and end is not None]


def busy_ms(run: Run, steps: Sequence[Step]) -> float | None:
    """How long at least one of `steps` was running, or `None` if none of them has times."""
    periods = sorted(_periods(run, steps))
    if steps and not periods:
        return None
    busy, reached = 0.0, float("-inf")
    for start, end in periods:
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return round(busy * 1000, 3)

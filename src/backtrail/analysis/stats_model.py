"""Statistics of many runs, and the figures that a store adds up to make them. Unknown is `None`."""

from typing import Any, Literal

import msgspec

from backtrail.analysis.intervals import Interval

Grouping = Literal["tool", "model", "prompt", "schema", "finding", "tag", "name", "day"]
Filter = dict[str, Any]
"""The fields of `RunQuery` that, added to the query, list the runs behind a figure."""


class Figures(msgspec.Struct):
    sums: dict[str, float] = {}
    """`x` is a sum, and `x#` counts the runs or steps in which x is known."""
    spreads: dict[str, dict[float, float]] = {}
    """How often each value of a figure occurs."""


class Tally(msgspec.Struct, kw_only=True):
    groups: dict[str, dict[str, Figures]] = {}
    """By dimension, such as `tool`, and then by key, such as a tool's name."""
    exact: bool = True
    pruned_runs: int = 0
    omitted_runs: int = 0
    utc_offset_s: int = 0


class Spread(msgspec.Struct):
    """A figure per run or per call, over those in which it is known."""

    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None


class Group(msgspec.Struct, kw_only=True):
    """Costs and tokens are what was spent: a step that was served from a recording adds nothing."""

    key: str
    filter: Filter
    runs: int
    cost_usd: float | None
    unpriced_steps: int
    """Model calls that `cost_usd` leaves out."""
    input_tokens: int | None
    output_tokens: int | None
    retries: int
    fallbacks: int
    duration_ms: Spread


class RunStats(Group, kw_only=True):
    statuses: dict[str, int]
    success_rate: float | None
    """Runs that are `ok` or `degraded`, among those and the `failed` and `crashed` ones."""
    success_interval: Interval | None
    unhealthy: int
    turn_limit_hits: int
    llm_calls: int
    tool_calls: int
    cost_per_run: Spread
    turns_per_run: Spread
    input_tokens_per_run: Spread


class CallStats(Group, kw_only=True):
    """The steps of one tool or model."""

    calls: int
    errors: int
    """Calls whose last attempt failed, whether or not a fallback stood in."""
    error_rate: float
    errors_by_type: dict[str, int]
    cache_read_tokens: int | None
    input_tokens_per_call: Spread


class ErrorStats(msgspec.Struct, kw_only=True):
    """One way in which one tool or model goes wrong."""

    kind: str
    name: str
    type: str
    filter: Filter
    runs: int
    errors: int
    error_rate: float | None
    """Of all the calls of that tool or model."""
    retries: int
    mean_backoff_ms: float | None


class Objective(msgspec.Struct):
    slo: str
    figure: str
    unit: Literal["ms", "usd", "share", "number"]
    actual: float | None
    met: bool | None
    """`None` if too little is known to say."""


class Drift(msgspec.Struct, kw_only=True):
    name: str
    """The agent."""
    figure: Literal["cost_usd", "duration_ms"]
    at: float
    before: float
    """The median before `at`."""
    after: float
    changed: list[str]
    """What else changed at that time."""
    summary: str
    filter: Filter


class Stats(msgspec.Struct, kw_only=True):
    overall: RunStats
    run_groups: dict[str, list[RunStats]]
    """By grouping. Days are in order, and all else has the most runs first."""
    call_groups: dict[str, list[CallStats]]
    """By `tool` or `model`, the most called first."""
    errors: list[ErrorStats]
    slos: list[Objective] = []
    drift: list[Drift] = []
    exact: bool
    """Otherwise percentiles are within 1%. Counts, sums and means are always exact."""
    pruned_runs: int
    """Counted here, and no longer stored."""
    omitted_runs: int = 0
    """Pruned runs of the period, to which the filters cannot be applied. Failed runs outlive the others."""
    unindexed_runs: int = 0
    """Left out, or counted with earlier prices and rules, for lack of time."""

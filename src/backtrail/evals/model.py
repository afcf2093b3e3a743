"""What an evaluation found. Everything here is redacted, and is plain data."""

from typing import Literal

import msgspec

FailureClass = Literal[
    "crash", "timeout", "loop", "tool_error", "format_error", "instruction_error", "wrong_answer"
]
CLASSES: dict[FailureClass, str] = {
    "crash": "the agent raised, or ended its process",
    "timeout": "it ran out of time",
    "loop": "it went round in circles, or reached its limit of turns",
    "tool_error": "a tool failed, and it did not recover",
    "format_error": "its output or a call cannot be parsed",
    "instruction_error": "it broke a rule on tools or a budget",
    "wrong_answer": "the answer is wrong",
}
"""A failure gets the first that applies."""

REPORT_VERSION = 1


class Trial(msgspec.Struct, kw_only=True):
    run: str
    number: int
    """From 1, among the trials of its case."""
    passed: bool
    failure: FailureClass | None = None
    step: int | None = None
    """The suspect step of a failure."""
    reason: str | None = None
    duration_ms: float | None = None
    cost_usd: float | None = None
    unpriced_steps: int = 0


class CaseResult(msgspec.Struct, kw_only=True):
    id: str
    identity: str
    """The same for this case in any evaluation, wherever it stands in its file."""
    position: int
    input: str | None = None
    """Its start, on one line."""
    tags: list[str] = []
    trials: list[Trial] = []

    @property
    def passes(self) -> int:
        return sum(trial.passed for trial in self.trials)


class Heading(msgspec.Struct, kw_only=True):
    """What is known of an evaluation before it starts. Each of its runs carries this."""

    version: int = REPORT_VERSION
    id: str
    name: str
    agent: str
    source: str
    """Where the cases came from."""
    started_at: float
    cases: int
    repeat: int
    faults: list[str] = []
    baseline_id: str | None = None


class Bounds(msgspec.Struct):
    low: float
    high: float


class CaseChange(msgspec.Struct):
    id: str
    before: float
    after: float


class Comparison(msgspec.Struct, kw_only=True):
    baseline: str
    verdict: Literal["regression", "improvement", "noise"]
    cases: int
    """How many the two have in common. All the figures are of those."""
    before: float
    after: float
    p_value: float
    """The chance that an unchanged agent moves at least this far in this direction."""
    worse: list[CaseChange] = []
    better: list[CaseChange] = []


class Evaluation(Heading, kw_only=True):
    complete: bool
    trials: int
    passed: int
    pass_rate: float
    interval: Bounds
    """At 95%, counting the trials of one case as related."""
    pass_k: float | None
    """The share of cases whose trials all pass. Unknown until some case has had them all."""
    flaky: list[str] = []
    failures: dict[FailureClass, int] = {}
    cost_usd: float | None = None
    unpriced_steps: int = 0
    """Model calls that `cost_usd` leaves out."""
    p50_ms: float | None = None
    p95_ms: float | None = None
    comparison: Comparison | None = None
    missed_gates: list[str] = []
    results: list[CaseResult] = []

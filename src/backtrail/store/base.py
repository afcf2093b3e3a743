"""What goes into a store, and what comes out of it."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.findings import Diagnosis, Health
from backtrail.model.formatting import excerpt
from backtrail.model.run import Origin, Run, RunStatus, Score
from backtrail.settings import Count


class StoreUnavailableError(BacktrailError):
    """The store is full, read-only, busy or out of reach. Nothing was lost, and a later try may work."""


class StoreUnwritableError(StoreUnavailableError):
    """What is stored can still be read."""

    @classmethod
    def from_os_error(cls, path: Path, error: OSError) -> Self:
        read_only = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        return cls(f"Cannot write to {path}: {'the folder is read-only' if read_only else error.strerror}.")


class Segment(msgspec.Struct):
    """Some of a run's events. Appending the same segment again changes nothing."""

    run_id: str
    source: str
    """A journal's writer, or the hash of a batch that was imported or received."""
    offset: int
    """Where in the source the lines start."""
    end: int
    lines: bytes
    """Whole JSON lines, already redacted."""


class Added(msgspec.Struct):
    events: list[Event]
    """Those that the store did not have."""
    new_run_ids: list[str]


class RunSummary(msgspec.Struct, kw_only=True):
    id: str
    name: str
    status: RunStatus
    started_at: float | None
    duration_ms: float | None
    llm_calls: int
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    unpriced_steps: int = 0
    """Model calls that `cost_usd` leaves out."""
    retries: int = 0
    origin: Origin = "recorded"
    parent_run_id: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    health: Health | None = None
    main_finding: str | None = None
    reason: str | None = None
    input: str | None = None
    """The start of the run's input, on one line."""
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    scores: list[Score] = []


class SessionSummary(msgspec.Struct):
    id: str
    runs: int
    failed: int
    """Runs that failed or crashed."""
    unhealthy: int
    first_at: float
    last_at: float
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


StatusFilter = Literal[RunStatus, "successful", "unsuccessful"]
CallOutcome = Literal["failed", "retried", "fallback"]


class RunQuery(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Filters, all of which must hold. Rehearsals match only when `origin` names them."""

    name: str | None = None
    status: StatusFilter | None = None
    """`successful` is `ok` or `degraded`, and `unsuccessful` is `failed` or `crashed`."""
    tags: Sequence[str] = ()
    session_id: str | None = None
    user_id: str | None = None
    origin: Origin | None = None
    parent_run_id: str | None = None
    health: Health | None = None
    finding: str | None = None
    tool: str | None = None
    model: str | None = None
    call_kind: Literal["tool", "llm"] | None = None
    """The next three are about a call of `tool`, or else of `model`. This says which, if need be."""
    call_outcome: CallOutcome | None = None
    call_ms: float | None = None
    """The least time that the call took."""
    error_type: str | None = None
    """Of any attempt at the call. With neither `tool` nor `model`, the run's own error counts too."""
    prompt_hash: str | None = None
    schema_hash: str | None = None
    note: str | None = None
    """A type of event, such as `retry.scheduled` (an SDK's retries count), `degrade.used` or `score`."""
    metadata: dict[str, Any] = {}
    """Top-level keys, each with the text, number or boolean that it must equal."""
    at_least: dict[Literal["duration_ms", "cost_usd", "llm_calls", "input_tokens"], float] = {}
    """Figures as statistics count them, each with the least that it may be."""
    since: float | None = None
    until: float | None = None
    limit: Count | None = 50
    offset: Count = 0

    @property
    def callee(self) -> tuple[str | None, str | None]:
        """The kind and the name of the call that the filters are about."""
        kind = self.call_kind or ("tool" if self.tool else "llm" if self.model else None)
        return kind, self.tool if kind == "tool" else self.model


def summarize(run: Run, diagnosis: Diagnosis | None = None) -> RunSummary:
    derived: dict[str, Any] = {
        "llm_calls": len(run.llm_steps),
        "tool_calls": len(run.tool_steps),
        "unpriced_steps": len(run.unpriced_steps),
        "retries": sum(max(len(step.attempts) - 1, 0) for step in run.steps if not step.served_from),
        "input": _short_input(run.input),
        "health": diagnosis and diagnosis.health,
        "main_finding": diagnosis and next((finding.kind for finding in diagnosis.findings), None),
    }
    copied = {field: getattr(run, field) for field in RunSummary.__struct_fields__ if field not in derived}
    return RunSummary(**copied, **derived)


def _short_input(value: Any) -> str | None:
    if isinstance(value, dict) and len(value) == 1 and isinstance(only := next(iter(value.values())), str):
        return excerpt(only)
    return None if value is None else excerpt(value)

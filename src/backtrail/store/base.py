"""The interface that every store offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import msgspec

from backtrail.model.events import Event
from backtrail.model.findings import Diagnosis, Health
from backtrail.model.run import Origin, Run, RunStatus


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
    origin: Origin = "recorded"
    parent_run_id: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    tags: list[str] = []
    health: Health | None = None
    main_finding: str | None = None


class RunQuery(msgspec.Struct, kw_only=True):
    """Filters, all of which must hold. Rehearsals match only when `origin` names them."""

    name: str | None = None
    status: RunStatus | None = None
    tags: Sequence[str] = ()
    session_id: str | None = None
    user_id: str | None = None
    origin: Origin | None = None
    parent_run_id: str | None = None
    since: float | None = None
    until: float | None = None
    limit: int | None = 50
    offset: int = 0


def summarize(run: Run, diagnosis: Diagnosis | None = None) -> RunSummary:
    derived: dict[str, Any] = {
        "llm_calls": len(run.llm_steps),
        "tool_calls": len(run.tool_steps),
        "health": None,
        "main_finding": None,
    }
    if diagnosis:
        derived |= {
            "health": diagnosis.health,
            "main_finding": next((f.kind for f in diagnosis.findings), None),
        }
    copied = {field: getattr(run, field) for field in RunSummary.__struct_fields__ if field not in derived}
    return RunSummary(**copied, **derived)


class Store(ABC):
    @abstractmethod
    def append(self, segments: Sequence[Segment]) -> None:
        """Durable on return, and idempotent. The runs that it adds to become stale."""

    @abstractmethod
    def folded_to(self, run_id: str, source: str) -> int:
        """The end of the last stored segment of a source."""

    @abstractmethod
    def events(self, run_id: str) -> list[Event]: ...

    @abstractmethod
    def ids_with_prefix(self, prefix: str, limit: int) -> list[str]: ...

    @abstractmethod
    def stale(self) -> list[str]:
        """The runs whose summary is missing or out of date."""

    @abstractmethod
    def index(self, runs: Sequence[tuple[Run, Diagnosis]]) -> None: ...

    @abstractmethod
    def summaries(self, query: RunQuery) -> list[RunSummary]:
        """Newest first."""

    @abstractmethod
    def close(self) -> None: ...

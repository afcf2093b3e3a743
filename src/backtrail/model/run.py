"""The one model of a run, whether it was recorded, imported or received. Unknown is `None`, never 0."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec

from backtrail.model.events import CallKind, Event
from backtrail.model.messages import Message, Prompt, Reply, Usage

RunStatus = Literal["running", "ok", "degraded", "paused", "failed", "crashed"]
StepStatus = Literal["running", "ok", "error", "timeout", "cancelled"]
Origin = Literal["recorded", "imported", "received", "fork", "eval", "replay", "chaos"]
REHEARSALS: tuple[Origin, ...] = ("replay", "chaos")
"""Runs that stay out of lists and statistics, and never become `last`."""

Number = TypeVar("Number", int, float)


def total(values: Iterable[Number | None]) -> Number | None:
    """The sum of the known values, or `None` if none is known."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


class Failure(msgspec.Struct, omit_defaults=True):
    type: str
    """An exception's class name, or `HTTP 429` and the like."""
    message: str = ""
    traceback: str | None = None
    http_status: int | None = None


class Timed(msgspec.Struct, kw_only=True):
    started_at: float | None = None
    """Seconds since the epoch."""
    ended_at: float | None = None

    @property
    def duration_ms(self) -> float | None:
        if self.started_at is None or self.ended_at is None:
            return None
        return round((self.ended_at - self.started_at) * 1000, 3)


class Attempt(Timed, kw_only=True):
    """One try at a step."""

    status: StepStatus = "running"
    error: Failure | None = None
    injected: str | None = None
    """The kind of fault that was injected into this attempt."""
    start: Event | None = None
    end: Event | None = None


class Step(Timed, kw_only=True):
    """A model call or a tool call."""

    id: str
    kind: CallKind
    name: str
    number: int = 0
    """From 1, in order of start. An `io` call has none, and keeps 0."""
    parent_id: str | None = None
    status: StepStatus = "running"
    input: Any = None
    """A function's arguments as plain JSON data. A model call's input is in `prompt`."""
    output: Any = None
    """A function's result as plain JSON data. A model call's output is in `reply`."""
    error: Failure | None = None
    attempts: list[Attempt] = []
    notes: list[Event] = []
    """What happened in the step besides its attempts: retries, circuits, fallbacks, the user's events."""
    code: str | None = None
    """The user's line that made the call, as `file:line`. Its text is `attrs["source"]`."""
    cost_usd: float | None = None
    attrs: dict[str, Any] = {}

    prompt: Prompt | None = None
    reply: Reply | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    estimated_input_tokens: int | None = None
    """For a failed model call, a guess from the prompt's size. It counts towards no total."""
    first_token_ms: float | None = None
    incomplete: bool = False
    """A stream or generator that was left before its end. The output is what had arrived."""

    call_id: str | None = None
    """The model's id for this tool call."""
    requested_by: int | None = None
    """The number of the model step that asked for this tool call."""
    inferred: bool = False
    """Seen only in the model's traffic: Backtrail did not watch the tool run."""
    estimated: bool = False
    """The output came from a fallback."""
    served_from: str | None = None
    """The id of the recorded step that answered this one in a replay or a fork."""
    message_index: int | None = None


class Span(Timed, kw_only=True):
    """A group of steps: a sub-agent, a guardrail, a graph node, a phase."""

    id: str
    name: str
    kind: str = "span"
    parent_id: str | None = None
    status: StepStatus = "running"
    input: Any = None
    output: Any = None
    error: Failure | None = None
    attrs: dict[str, Any] = {}


class Line(msgspec.Struct):
    """One message of a run's conversation."""

    message: Message
    step: int | None
    """The step that produced the message. Prompts and people's words have none."""


class Score(msgspec.Struct, omit_defaults=True):
    name: str
    value: bool | float | str | None = None
    comment: str | None = None
    span_id: str | None = None
    ts: float | None = None


class Obstacle(msgspec.Struct):
    """A reason why a run cannot be replayed, with its fix."""

    kind: str
    message: str
    step: int | None = None


class Run(Timed, kw_only=True):
    id: str
    trace_id: str
    name: str = ""
    status: RunStatus = "running"
    reason: str | None = None
    """Why the run ended as it did."""
    origin: Origin = "recorded"
    parent_run_id: str | None = None
    """The run that this one replays or forks."""
    session_id: str | None = None
    user_id: str | None = None
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    input: Any = None
    answer: Any = None
    """The outermost agent's return value, or else the last model reply."""
    error: Failure | None = None
    steps: list[Step] = []
    io_calls: list[Step] = []
    spans: list[Span] = []
    transcript: list[Line] = []
    """Each message once, in order."""
    notes: list[Event] = []
    """Every event that is no start or end of something, those within steps included."""
    scores: list[Score] = []
    obstacles: list[Obstacle] = []
    attrs: dict[str, Any] = {}
    """The labels of the run's start and end: command, entry point, seed, packages, commit and so on."""
    events: list[Event] = []

    @property
    def llm_steps(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "llm"]

    @property
    def tool_steps(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "tool"]

    @property
    def input_tokens(self) -> int | None:
        return total(step.usage.input_tokens for step in self.steps)

    @property
    def output_tokens(self) -> int | None:
        return total(step.usage.output_tokens for step in self.steps)

    @property
    def cost_usd(self) -> float | None:
        """The known cost. `unpriced_steps` says whether that is all of it."""
        return total(step.cost_usd for step in self.steps)

    @property
    def unpriced_steps(self) -> list[Step]:
        return [step for step in self.llm_steps if step.cost_usd is None and step.status == "ok"]

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r} {self.status}, {len(self.steps)} steps>"

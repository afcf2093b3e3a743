"""What a rerun needs of a recording, in a form that a fresh process loads without assembling a run."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from backtrail.analysis.periods import Period, period_of
from backtrail.jsontext import as_text
from backtrail.model.events import CallKind, Event
from backtrail.redact import find_stand_ins

if TYPE_CHECKING:
    from backtrail.model.run import Run, Span, Step

_UNSEEN_RETRIES = ("sdk_retry", "unasked")
"""Labels of a retry that a replay is not asked for: an SDK's, or one that is made inside the step."""
_CARRIED = ("content", "random.state")


class Take(msgspec.Struct, kw_only=True):
    """One recorded call, and what to answer when it is made again."""

    id: str
    number: int
    """The step's number. A call that is no step has 0."""
    kind: CallKind
    name: str
    path: str | None
    """The URL path of an HTTP call."""
    spans: tuple[str, ...]
    """The names of the spans around it, outermost first."""
    inside: str | None
    """The step that it was made in. If that step is served, this one is skipped."""
    request: Raw
    outcomes: list[Event]
    """One for each attempt that the program itself made. An attempt that never ended has none."""
    started_at: float
    ended_at: float
    handed_over: list[str]
    """The stand-ins that its reply passes to inferred tools, which cannot be stopped when they start."""

    def overlaps(self, other: "Take") -> bool:
        return self.started_at < other.ended_at and other.started_at < self.ended_at


class Tape(msgspec.Struct, kw_only=True):
    takes: list[Take]
    """In order of start."""
    events: list[Event]
    """The pieces of model requests, and the state of `random`."""
    period: Period
    crashed: bool
    key_id: str | None
    """Tells the key that the recording's stand-ins were made with."""
    inferred_tools: list[str]
    held_tools: list[str]
    """The other tools that the model asked for, by its names for them. Those never run by themselves."""


def cut_tape(run: "Run") -> Tape:
    steps = {step.id: step for step in (*run.steps, *run.io_calls) if step.attempts}
    groups: dict[str, Span | Step] = {span.id: span for span in run.spans} | steps
    period = period_of(run)
    takes, handed_over = [], _handed_over(run)
    for step in steps.values():
        if (start := step.attempts[0].start) is None:
            continue
        around = ancestors(step, groups)
        take = Take(
            id=step.id,
            number=step.number,
            kind=step.kind,
            name=start.attrs.get("name", step.name),
            path=step.attrs.get("path"),
            spans=tuple(group.name for group in reversed(around) if group.id not in steps),
            inside=next((group.id for group in around if group.id in steps), None),
            request=start.body,
            outcomes=_outcomes(step),
            started_at=start.ts,
            ended_at=step.ended_at or period.end,
            handed_over=handed_over.get(step.number, []),
        )
        takes.append(take)
    inferred = {step.name for step in run.steps if step.inferred}
    asked = {call.name for step in run.steps if step.reply for call in step.reply.message.tool_calls}
    return Tape(
        takes=sorted(takes, key=lambda take: take.started_at),
        events=[event for event in run.events if event.type in _CARRIED],
        period=period,
        crashed=run.status in ("crashed", "running"),
        key_id=redaction_of(run).get("key_id"),
        inferred_tools=sorted(inferred),
        held_tools=sorted(asked - inferred),
    )


def redaction_of(run: "Run") -> dict[str, Any]:
    rules = run.attrs.get("redaction")
    return rules if isinstance(rules, dict) else {}


def _handed_over(run: "Run") -> dict[int | None, list[str]]:
    found: dict[int | None, list[str]] = {}
    for step in run.steps:
        if step.inferred:
            stand_ins = find_stand_ins(as_text(step.input))
            found.setdefault(step.requested_by, []).extend(stand_in.text for stand_in in stand_ins)
    return found


def ancestors(step: "Step", groups: dict[str, "Span | Step"]) -> list["Span | Step"]:
    """Innermost first. A file may make parents of each other, so none is visited twice."""
    found: dict[str, Span | Step] = {}
    parent_id = step.parent_id
    while parent_id in groups and parent_id not in found:
        found[parent_id] = groups[parent_id]
        parent_id = groups[parent_id].parent_id
    return list(found.values())


def _outcomes(step: "Step") -> list[Event]:
    if fallback := next((note for note in step.notes if note.type == "degrade.used"), None):
        return [msgspec.structs.replace(fallback, attrs={"estimated": True})]
    retries = [note for note in step.notes if note.type == "retry.scheduled"]
    by_policy = {note.attrs.get("attempt") for note in retries if "library" not in note.attrs}
    outcomes = []
    for number, attempt in enumerate(step.attempts, 1):
        retry = step.attempts[number].start if number < len(step.attempts) else None
        hidden = retry is not None and (number in by_policy or bool(retry.attrs.keys() & _UNSEEN_RETRIES))
        if attempt.end is not None and not hidden:
            outcomes.append(attempt.end)
    return outcomes

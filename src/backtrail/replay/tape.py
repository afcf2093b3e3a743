"""What a rerun needs of a recording, in a form that a fresh process loads without assembling a run."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from backtrail.analysis.periods import Period, period_of
from backtrail.capture.tripwire import Hooked, hooked_in
from backtrail.jsontext import as_text
from backtrail.model.events import CallKind, Event
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.copies import Received, received_secrets
from backtrail.replay.text_tools import TextRequests, find_text_tools, plain_reply, text_requests

if TYPE_CHECKING:
    from backtrail.model.run import Run, Span, Step

_UNSEEN_RETRIES = ("sdk_retry", "unasked")
"""Labels of a retry that a replay is not asked for: an SDK's, or one that is made inside the step."""
_CARRIED = ("content", "random.state")


class Take(msgspec.Struct, kw_only=True):
    """One recorded call, and what to answer when it is made again."""

    id: str
    number: int
    """The step's number. A call that is no step of this run has 0."""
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
    calls: list[str] = []
    """The tools that its reply asks for."""
    asks: TextRequests | None = None
    """What the text of its reply may ask the program to run."""
    borrowed: bool = False
    """It belongs to another run of the same process. The rerun need not ask for it."""

    @property
    def awaited(self) -> bool:
        return any("awaited" in outcome.attrs for outcome in self.outcomes)

    def overlaps(self, other: "Take") -> bool:
        return self.started_at < other.ended_at and other.started_at < self.ended_at


class Tape(msgspec.Struct, kw_only=True):
    run_id: str
    takes: list[Take]
    """In order of start."""
    events: list[Event]
    """The pieces of model requests, and the state of `random`."""
    period: Period
    crashed: bool
    key_id: str | None
    """Tells the key that the recording's stand-ins were made with."""
    hooked: Hooked
    inferred_tools: list[str]
    held_tools: list[str]
    """The other tools that the model asked for, by its names for them. Those never run by themselves."""
    decorated: dict[str, str]
    """The function behind each tool that had a decorator."""
    received: Received | None
    has_live_tools: bool
    """By a mark or a setting of the program's."""
    has_workers: bool
    """More than one Python process was recorded."""


def cut_tape(run: "Run", companions: Sequence["Run"] = ()) -> Tape:
    """`companions` are the other runs of its process whose calls the program will make too."""
    period, is_agent = period_of(run), "entry" in run.attrs
    takes = list(_takes(run))
    for other in companions:
        # An agent is imported, which repeats only what came before it.
        due = (take for take in _takes(other) if not is_agent or take.started_at < period.start)
        takes += [replace(take, number=0, borrowed=True) for take in due]
    takes.sort(key=lambda take: take.started_at)
    # The process's own run comes first, since it has the state of `random` that the program starts with.
    runs = [*companions, run] if is_agent else [run, *companions]
    start = min([period.start, *(take.started_at for take in takes[:1])])
    in_text = [find_text_tools(each) for each in runs]
    inferred = {step.name for each in runs for step in each.steps if step.inferred}
    inferred.update(*(tools.inferred for tools in in_text))
    asked = {name for take in takes for name in take.calls}
    return Tape(
        run_id=run.id,
        takes=takes,
        events=[event for each in runs for event in each.events if event.type in _CARRIED],
        period=replace(period, start=start),
        crashed=run.status in ("crashed", "running"),
        key_id=redaction_of(run).get("key_id"),
        hooked=hooked_in(run),
        decorated={
            step.name: step.attrs.get("function", step.name)
            for step in run.tool_steps
            if _was_decorated(step)
        },
        inferred_tools=sorted(inferred),
        has_live_tools=any(
            each.attrs.get("live_tools") or any(step.attrs.get("live") for step in each.steps)
            for each in runs
        ),
        has_workers=sum(event.type == "process.start" for event in run.events) > 1,
        received=received_secrets(run),
        held_tools=sorted(asked.union(*(tools.held for tools in in_text)) - inferred),
    )


def enclosing_steps(run: "Run") -> dict[str, str | None]:
    """For each call that was watched, the id of the step that it was made in, if any."""
    steps, groups = _watched(run)
    around = ((step, ancestors(step, groups)) for step in steps.values())
    return {step.id: next((group.id for group in outer if group.id in steps), None) for step, outer in around}


def outermost_steps(run: "Run") -> list["Step"]:
    """The steps that a rerun asks for. One inside another is skipped with it."""
    inside = enclosing_steps(run)
    return [step for step in run.steps if step.id in inside and inside[step.id] is None]


def _watched(run: "Run") -> tuple[dict[str, "Step"], dict[str, "Span | Step"]]:
    """The calls that passed the seam, and all that can be a call's parent."""
    steps = {
        step.id: step for step in (*run.steps, *run.io_calls) if step.attempts and step.attempts[0].start
    }
    return steps, {span.id: span for span in run.spans} | steps


def _takes(run: "Run") -> Iterator[Take]:
    steps, groups = _watched(run)
    handed_over, end = _handed_over(run), period_of(run).end
    for step in steps.values():
        start, around, asks = (
            step.attempts[0].start,
            ancestors(step, groups),
            text_requests(plain_reply(step)),
        )
        assert start is not None
        yield Take(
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
            ended_at=step.ended_at or end,
            handed_over=handed_over.get(step.number, []),
            calls=[call.name for call in step.reply.message.tool_calls] if step.reply else [],
            asks=asks if any(asks) else None,
        )


def redaction_of(run: "Run") -> dict[str, Any]:
    rules = run.attrs.get("redaction")
    return rules if isinstance(rules, dict) else {}


def _was_decorated(step: "Step") -> bool:
    """Not by a framework, nor by the line that called it: `session.call_tool(…)`, `tool(function)(…)`."""
    if step.inferred or "implementation" in step.attrs or "source" not in step.attrs:
        return False
    return not re.search(r"\b(call_)?tool\(", step.attrs["source"])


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
        return [replace(fallback, attrs={"estimated": True})]
    retries = [note for note in step.notes if note.type == "retry.scheduled"]
    by_policy = {note.attrs.get("attempt") for note in retries if "library" not in note.attrs}
    outcomes = []
    for number, attempt in enumerate(step.attempts, 1):
        retry = step.attempts[number].start if number < len(step.attempts) else None
        hidden = retry is not None and (number in by_policy or bool(retry.attrs.keys() & _UNSEEN_RETRIES))
        if attempt.end is not None and not hidden:
            outcomes.append(attempt.end)
    return outcomes

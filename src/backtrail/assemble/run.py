"""Folds events, in any order and with any gaps, into a run."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from backtrail import values
from backtrail.assemble.conversation import is_conversational, read_conversation
from backtrail.assemble.inference import pair_tool_calls
from backtrail.assemble.obstacles import find_obstacles
from backtrail.assemble.steps import add_note, end_attempt, failure_of, start_attempt
from backtrail.assemble.traces import reconcile
from backtrail.model.events import CALL_EVENTS, Event
from backtrail.model.pieces import Tables
from backtrail.model.run import Run, Score, Span, Step

_STARTS = {events.start: kind for kind, events in CALL_EVENTS.items()}
_ENDS = {type: kind for kind, events in CALL_EVENTS.items() for type in (events.end, events.error)}
_RUN_FIELDS = ("name", "origin", "parent_run_id", "session_id", "user_id")
_LABELS = ("tags", "metadata", "session_id", "user_id")


def assemble(events: Iterable[Event]) -> Run:
    """The run that `events` tell of. There must be at least one."""
    ordered = sorted(events, key=attrgetter("ts"))
    # The closing of a journal is dated by its disk, whose clock may be another machine's.
    first = next((event for event in ordered if event.type != "journal.closed"), ordered[0])
    run = Run(id=first.run_id, trace_id=first.trace_id, started_at=first.ts, events=ordered)
    ordered = reconcile(ordered)
    steps: dict[str, Step] = {}
    spans: dict[str, Span] = {}
    for event in ordered:
        if kind := _STARTS.get(event.type):
            start_attempt(steps, kind, event)
        elif kind := _ENDS.get(event.type):
            end_attempt(steps, kind, event)
        elif event.type in ("span.start", "span.end", "span.error"):
            _apply_to_span(spans, event)
        elif event.type != "content":
            _apply_to_run(run, event)
    for note in run.notes:
        if step := steps.get(note.span_id):
            add_note(step, note)
    run.spans = list(spans.values())
    run.io_calls = [step for step in steps.values() if step.kind == "io"]
    run.steps = [step for step in steps.values() if step.kind != "io"]

    conversation = read_conversation(run, Tables(ordered))
    pair_tool_calls(run, conversation)
    _conclude(run)
    if run.attrs.get("timed") is False:
        _forget_times(run)
    run.obstacles = find_obstacles(run)
    return run


def _apply_to_span(spans: dict[str, Span], event: Event) -> None:
    span = spans.setdefault(event.span_id, Span(id=event.span_id, name="span", parent_id=event.parent_id))
    if event.type == "span.start":
        span.name, span.kind = event.attrs.get("name", "span"), event.attrs.get("kind", "span")
        span.started_at, span.input = event.ts, values.plain(event.read_body())
    elif event.type == "span.end":
        span.ended_at, span.status, span.output = event.ts, "ok", values.plain(event.read_body())
    else:
        span.ended_at, span.status, span.error = (
            event.ts,
            event.attrs.get("status", "error"),
            failure_of(event),
        )
    span.attrs |= event.attrs


def _apply_to_run(run: Run, event: Event) -> None:
    attrs = event.attrs
    match event.type:
        case "run.start" | "run.update":
            _label(run, attrs)
            if event.type == "run.start":
                run.input = values.plain(event.read_body())
        case "run.end":
            run.ended_at, run.status, run.reason = event.ts, attrs.get("status", "ok"), attrs.get("reason")
            run.attrs |= attrs
            if "error_type" in attrs:
                run.error = failure_of(event)
        case "process.error":
            run.error = failure_of(event)
            run.attrs["paused"] = attrs.get("paused", False)
        case "process.end":
            merged = {key: run.attrs.get(key, {}) | attrs.get(key, {}) for key in ("packages", "sources")}
            run.attrs |= attrs | merged
        case "process.start" | "random.state" | "stdin" | "stdout":
            pass
        case "journal.closed":
            run.attrs["closed"] = True
        case "score":
            name = str(attrs.get("name", "score"))
            run.scores.append(Score(name, attrs.get("value"), attrs.get("comment"), event.span_id, event.ts))
        case _:
            run.notes.append(event)


def _label(run: Run, labels: dict[str, Any]) -> None:
    for key, value in labels.items():
        if value is None:
            continue
        if key == "tags":
            tags = value if isinstance(value, list | tuple) else [value]
            run.tags = list(dict.fromkeys([*run.tags, *map(str, tags)]))
        elif key == "metadata":
            run.metadata |= value if isinstance(value, dict) else {"value": value}
        elif key in _RUN_FIELDS:
            setattr(run, key, str(value))
        else:
            run.attrs[key] = value


def _conclude(run: Run) -> None:
    """Settle what only the whole run tells: its input, its answer and its status."""
    inner = {span.id for span in run.spans} | {step.id for step in run.steps}
    agents = [span for span in run.spans if span.kind == "agent" and span.parent_id not in inner]
    for agent in agents:
        _label(run, {key: agent.attrs.get(key) for key in _LABELS})
    if run.input is None:
        asked = (line.message.text for line in run.transcript if line.message.role == "user")
        run.input = agents[0].input if agents and agents[0].input else next(asked, None)
    replies = [
        step.reply.message.text
        for step in run.steps
        if step.reply and step.status == "ok" and is_conversational(step)
    ]
    if agents and agents[-1].output is not None:
        run.answer = _joined(agents[-1]) if agents[-1].attrs.get("generator") else agents[-1].output
    elif replies:
        run.answer = replies[-1] or None

    if run.ended_at is None and run.attrs.get("closed"):
        run.status, run.reason = "crashed", "the process died before the run ended"
        run.ended_at = max(event.ts for event in run.events if event.type != "journal.closed")
    elif run.attrs.get("paused") and not (run.status == "failed" and "error_type" in run.attrs):
        run.status = "paused"
    elif run.status == "ok" and any(step.estimated for step in run.steps):
        run.status = "degraded"


def _joined(agent: Span) -> Any:
    """An agent that yields text has streamed one answer."""
    return "".join(agent.output) if all(isinstance(item, str) for item in agent.output) else agent.output


def _forget_times(run: Run) -> None:
    """A transcript's events carry their order in place of times."""
    for timed in (run, *run.spans, *run.steps, *(attempt for step in run.steps for attempt in step.attempts)):
        timed.started_at = timed.ended_at = None

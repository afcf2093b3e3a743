"""Which spans a run's new events complete. A span is sent once it can no longer change."""

from collections.abc import Callable
from typing import Any

from backtrail.model.events import CALL_EVENTS, Event
from backtrail.model.run import Origin, Run, Score, Span, Step

FORWARDED: tuple[Origin, ...] = ("recorded", "received", "fork", "eval")
_ENDS = {"span.end", "span.error", "degrade.used", *CALL_EVENTS["llm"][1:], *CALL_EVENTS["tool"][1:]}


def completed_by(new: list[Event], run: Run) -> Callable[[Any], bool]:
    """A test for the run itself, and for each of its spans, steps and scores."""
    ended = {event.span_id for event in new if event.type in _ENDS}
    scored = {(event.ts, event.attrs.get("name")) for event in new if event.type == "score"}
    types = {event.type for event in new}
    is_received = "from_spans" in run.attrs
    if is_received:
        parts: list[Span | Step] = [*run.spans, *run.steps]
        top = next((part for part in parts if part.parent_id is None), None)
        run_ended = "partial" not in run.attrs and top is not None and top.id in ended
    else:
        run_ended = "run.end" in types or ("journal.closed" in types and run.status == "crashed")

    def is_complete(part: Any) -> bool:
        if isinstance(part, Run):
            return run_ended
        if isinstance(part, Score):
            return (part.ts, part.name) in scored
        # Until the run ends, a failed step may be tried again, and an inferred one may get its result.
        if isinstance(part, Step) and (part.inferred or (part.status != "ok" and not is_received)):
            return run_ended
        return part.id in ended or (run_ended and part.status == "running")

    return is_complete

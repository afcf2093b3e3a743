"""Answers each call from the recording, matched by content."""

from collections import defaultdict, deque
from typing import Any

import msgspec

from backtrail import values
from backtrail.errors import Halt
from backtrail.jsontext import canonical, loads
from backtrail.model.events import Event
from backtrail.model.pieces import Tables
from backtrail.model.run import Run, Step
from backtrail.model.wire import WireResponse
from backtrail.record.seam import Call, Directive, Director


class Divergence(Halt):
    """The program made a call that the recording does not hold."""


class ReplayDirector(Director):
    def __init__(self, run: Run) -> None:
        tables = Tables(run.events)
        self._waiting: dict[tuple[str, str, bytes], deque[Step]] = defaultdict(deque)
        for step in (*run.steps, *run.io_calls):
            if start := step.attempts[0].start:
                self._waiting[step.kind, step.name, canonical(tables.expand(start.read_body()))].append(step)

    def direct(self, call: Call) -> Directive:
        waiting = self._waiting[
            call.kind, call.name, canonical(loads(call.recorder.content.keep(call.payload)))
        ]
        if not waiting or (end := (step := waiting.popleft()).attempts[-1].end) is None:
            call.note("replay.miss", {})
            raise Divergence(f"{call.name} was not recorded with these arguments")
        return Directive(instead=lambda: _outcome(end), final=True, labels={"served_from": step.id})


def _outcome(end: Event) -> Any:
    if end.attrs.get("body") == "wire":
        return msgspec.json.decode(end.body, type=WireResponse)
    if "status" in end.attrs:
        raise values.restore(end.read_body()["exception"])
    return values.restore(end.read_body())

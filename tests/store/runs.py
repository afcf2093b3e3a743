"""Runs made of events, with exactly the times, tokens and errors that a test needs."""

import time
from itertools import count

from backtrail.model.events import HEADER_LINE, Event, as_body, encode_events
from backtrail.store.base import RunQuery

DAY_S = 86_400
EVERYTHING = RunQuery(limit=None)
_numbers = count(1)
_START = time.time() - 600
"""Read once, so that runs are in the order of their making whatever the clock does."""


class Script:
    def __init__(self, name="agent", *, days_ago=0.0, at=None, id=None, **labels):
        self.id = id or f"{next(_numbers) * 0x9E3779B97F4A7C15 % 2**64:016x}"
        self.now = at or _START - days_ago * DAY_S + next(_numbers) / 1000
        self.root = self.id[::-1]
        self.events = []
        self.emit("run.start", {"name": name, **labels})

    def emit(self, type, attrs=None, body=None, metrics=None, span=None, after_ms=0):
        self.now += after_ms / 1000
        parent = self.root if span else None
        event = Event(
            self.now, self.id, self.id * 2, span or self.root, parent, type, attrs or {}, metrics or {}
        )
        event.body = as_body(body)
        self.events.append(event)
        return self

    def llm(
        self, ask="Hi", say="Hello", *, model="gpt-4o-mini", system=None, tokens=(1000, 100), ms=100, **end
    ):
        span = f"{len(self.events):016x}"
        messages = [{"role": "system", "text": system}] * bool(system) + [{"role": "user", "text": ask}]
        self.emit("llm.request", {"name": model, "protocol": "native"}, {"messages": messages}, span=span)
        usage = dict(zip(("input_tokens", "output_tokens"), tokens or (), strict=False))
        reply = {"message": {"role": "assistant", "text": say}}
        return self.emit("llm.response", {"body": "reply", **end}, reply, usage, span, ms)

    def tool(self, name="search", input=None, output="found", *, ms=50, errors=(), backoff_ms=200, **end):
        """An attempt fails with each of `errors`. One more then succeeds, unless `output` is None."""
        span = f"{len(self.events):016x}"
        outcomes = [*errors, *[None] * (output is not None)]
        for attempt, error in enumerate(outcomes, 1):
            self.emit("tool.call.start", {"name": name, "attempt": attempt}, input or {}, span=span)
            if error is None:
                return self.emit("tool.call.end", end, output, span=span, after_ms=ms)
            failure = {"status": "error", "error_type": error}
            self.emit("tool.call.error", failure, {"message": "the upstream is down"}, span=span, after_ms=ms)
            if attempt < len(outcomes):
                self.emit("retry.scheduled", {"attempt": attempt}, None, {"backoff_ms": backoff_ms}, span)
                self.now += backoff_ms / 1000
        return self

    def end(self, status="ok", **attrs):
        return self.emit("run.end", {"status": status, **attrs})

    @property
    def journal(self):
        return HEADER_LINE + encode_events(self.events)

    def write_journal(self, home, data=None):
        (home / "journal").mkdir(parents=True, exist_ok=True)
        path = home / "journal" / f"{self.id}.main.jsonl"
        path.write_bytes(self.journal if data is None else data)
        return path


def add(workspace, *scripts):
    workspace.add(event for script in scripts for event in script.events)
    return [script.id for script in scripts]


def listed(workspace, **filters):
    return [summary.id for summary in workspace.summaries(RunQuery(**filters))]


def found(workspace, text, **filters):
    return [hit.run.id for hit in workspace.search(text, RunQuery(**filters))]

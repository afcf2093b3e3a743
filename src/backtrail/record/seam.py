"""The seam: every attempt at a model call or a tool call, from any library, passes here.

`Call.begin` writes the attempt's start and asks the run's directors what to do. The answer is
`None` (perform it) or a `Directive`. `end` or `fail` follows. Nothing here does the program's I/O
or waits: the drivers do. Replay, forks, faults and budgets are directors, so an integration that
adapts a library to `Call` gets them all.
"""

from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from backtrail import values
from backtrail.jsontext import dumps, loads
from backtrail.model.events import CALL_EVENTS, NO_BODY, CallKind
from backtrail.record import context, failures
from backtrail.record.callsite import call_site
from backtrail.record.context import Scope
from backtrail.record.ids import new_span_id
from backtrail.record.pieces import split_object

_NOTHING: dict[str, Any] = {}
_COUNTS = {kind: f"{kind}_calls" for kind in CALL_EVENTS}

last_failed: ContextVar["Call | None"] = ContextVar("backtrail_last_failed", default=None)
"""The latest call to fail in this context, which a retry library may be about to repeat."""


class Directive(msgspec.Struct, kw_only=True):
    """What to do about one attempt, other than simply perform it."""

    instead: Callable[[], Any] | None = None
    """Returns the result or raises the error, and the call is not performed.

    The result of an HTTP call is a `WireResponse`, and that of a generator is a list of its items.
    """
    wait_s: float = 0.0
    """How long to wait first. In async code the wait can be cancelled."""
    ready: Callable[[], bool] | None = None
    """Ends the wait early, once it is true."""
    input: Any = None
    """Perform the call with these keyword arguments changed or, over HTTP, with these bytes as its body."""
    alter: Callable[[Any], Any] | None = None
    """Perform the call, and hand the program what this makes of the result."""
    final: bool = False
    """This is the step's outcome: no retry or fallback may follow."""
    awaited: bool = False
    """The function is plain but returns a coroutine, so what `instead` gives must come in one."""
    labels: dict[str, Any] = {}
    """Written on the attempt's end, such as `served_from` or `injected`."""


class Director:
    """A policy at the seam. It may raise a `Halt` to stop the program."""

    def direct(self, call: "Call") -> Directive | None:
        """Decide an attempt that is about to be made. The first director to answer is obeyed."""
        return None

    def direct_fallback(self, call: "Call") -> Directive | None:
        """Decide a step's fallback, as `direct` does an attempt. Only `instead` is obeyed."""
        return None

    def observe(self, call: "Call", attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        """See an attempt end, with the labels and numbers of its last event."""


class Meter(Protocol):
    """A budget at the seam. It sees each attempt after the directors, and may raise a `Halt`."""

    def admit(self, call: "Call") -> None: ...
    def charge(self, call: "Call", metrics: dict[str, Any], result: Any) -> None: ...


class Call:
    """One step, through all of its attempts."""

    def __init__(
        self,
        parent: Scope,
        kind: CallKind,
        name: str,
        payload: bytes,
        attrs: dict[str, Any],
        function: FunctionType | None = None,
    ) -> None:
        self.parent = parent
        self.recorder = parent.recorder
        span_id = new_span_id()
        self.scope = Scope(parent.recorder, span_id, kind, None, False, parent.meters, parent.path, span_id)
        self.kind = kind
        self.name = parent.recorder.content.redactor.label(str(name))
        """Redacted, since it may be built from data, as in `f"notify {address}"`."""
        self.payload = payload
        """The arguments or the request as a JSON object, not yet redacted."""
        self.attrs = attrs
        """Redacted labels for the start event."""
        self.function = function
        """The user's function that the step runs."""
        self.attempt = 0
        self.directive: Directive | None = None
        self.result: Any = None
        """What the last attempt gave the program, unless it was over HTTP."""

    def begin(self) -> Directive | None:
        """Start the next attempt."""
        recorder = self.recorder
        self.attempt += 1
        self.directive = None
        try:
            self._write_start()
        except Exception as error:
            recorder.swallow(error)
        try:
            for director in recorder.directors:
                self.directive = director.direct(self)
                if self.directive is not None:
                    break
            for meter in self.scope.meters or context.default_meters:
                meter.admit(self)
        except BaseException as halt:
            self.fail(halt)
            raise
        return self.directive

    def note_awaited(self) -> None:
        """The function returned a coroutine, and the attempt lasts until that ends."""
        self.directive = directive = self.directive or Directive()
        directive.labels = directive.labels | {"awaited": True}

    def end(self, result: Any, attrs: dict[str, Any] = _NOTHING) -> None:
        try:
            self.finish(attrs, _NOTHING, self.recorder.content.keep(values.dump(result)), result)
        except Exception as error:
            self.recorder.swallow(error)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        """`items` are what a generator yielded before it raised."""
        try:
            attrs, body = failures.describe(error, self.recorder.content, items)
            self.finish(attrs, _NOTHING, body)
        except Exception as bug:
            self.recorder.swallow(bug)

    def finish(self, attrs: dict[str, Any], metrics: dict[str, Any], body: Raw, result: Any = None) -> None:
        """End the attempt with content that is already redacted. A `status` label makes it a failure."""
        recorder, events = self.recorder, CALL_EVENTS[self.kind]
        if self.directive is not None:
            attrs = attrs | self.directive.labels
        event_type = events.end
        if "status" in attrs:
            event_type = events.error
            last_failed.set(self)
        elif self.attempt > 1:
            last_failed.set(None)
        recorder.emit(event_type, self.scope.span_id, self.parent.span_id, attrs, metrics, body)
        self.result = result
        for director in recorder.directors:
            director.observe(self, attrs, metrics)
        for meter in self.scope.meters or context.default_meters:
            meter.charge(self, metrics, result)

    def note(
        self, type: str, attrs: dict[str, Any], metrics: dict[str, Any] = _NOTHING, body: Raw = NO_BODY
    ) -> None:
        """Write an event that explains this step, such as `retry.scheduled`."""
        self.recorder.emit(type, self.scope.span_id, self.parent.span_id, attrs, metrics, body)

    def request_fields(self) -> dict[str, Raw]:
        """The top-level fields of a model call's payload."""
        return split_object(self.payload)

    def _write_start(self) -> None:
        recorder, start = self.recorder, CALL_EVENTS[self.kind].start
        if self.attempt > 1:
            self.note(start, {"name": self.name, **self.attrs, "attempt": self.attempt})
            return
        content = recorder.content
        attrs = {"name": self.name, **self.attrs, **call_site(content.redactor, self.function)}
        if content.mode == "none":
            attrs.pop("source", None)
        if self.kind == "llm":
            if self.parent.dispatcher:
                attrs["dispatcher"] = self.parent.dispatcher
            body = recorder.pieces.condense(self.request_fields(), attrs.get("protocol", ""), content)
            metrics = {"request_bytes": len(self.payload)}
        else:
            body, metrics = content.keep(self.payload), _NOTHING
        if "source" in attrs and body != Raw(self.payload):
            # The line may spell out the password that it passes.
            attrs["source"] = loads(content.redactor.without_echoes(dumps(attrs["source"])))
        recorder.totals[_COUNTS[self.kind]] += 1
        recorder.emit(start, self.scope.span_id, self.parent.span_id, attrs, metrics, body)

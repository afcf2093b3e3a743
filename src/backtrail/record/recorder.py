"""One run, as one process records it."""

import os
import sys
import time
import weakref
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import Raw

from backtrail.model.events import NO_BODY, Event, encode_events
from backtrail.record import losses
from backtrail.record.content import Content
from backtrail.record.context import Scope
from backtrail.record.guard import report_bug
from backtrail.record.ids import new_run_id, new_span_id, new_trace_id
from backtrail.record.journal import Journal
from backtrail.record.pieces import PieceWriter
from backtrail.settings import Settings

if TYPE_CHECKING:
    from backtrail.record.seam import Director

_TICK_S = 2e-6
_VITAL = frozenset({"run.start", "run.end", "recording.gap"})
_CALL_ENDS = frozenset({"llm.response", "llm.error", "tool.call.end", "tool.call.error"})
_NOTHING: dict[str, Any] = {}
_recorders: "weakref.WeakSet[Recorder]" = weakref.WeakSet()

# The time of events. A program's tests may freeze or script `time.time`, which must not date its run.
if sys.platform == "win32":
    now = partial(time.time)
else:
    now = partial(time.clock_gettime, time.CLOCK_REALTIME)


class RunAddress(msgspec.Struct, frozen=True):
    """What another process needs to add to a run."""

    run_id: str = msgspec.field(default_factory=new_run_id)
    trace_id: str = msgspec.field(default_factory=new_trace_id)
    span_id: str = msgspec.field(default_factory=new_span_id)


class Stream(Protocol):
    """A response that the program may still be reading."""

    @property
    def begun(self) -> bool: ...
    def close(self) -> None: ...


class Recorder:
    def __init__(self, settings: Settings, content: Content, address: RunAddress, *, main: bool) -> None:
        self.address = address
        self.directors: list[Director] = []
        """Asked, in order, what to do about each attempt."""
        self.offline = False
        """Telemetry uploads are answered here, and not sent."""
        self.ended = False
        self.totals: Counter[str] = Counter()
        self.pieces = PieceWriter(self._write_pieces)
        self.unfinished: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._lost_events = 0
        self._last_ts = 0.0
        self._journal = Journal(
            settings.home, address.run_id, main=main, min_free_bytes=settings.min_free_mb * 2**20
        )
        self.configure(settings, content)
        _recorders.add(self)
        if main:
            losses.set_aside(settings.home)

    def configure(self, settings: Settings, content: Content) -> None:
        self.settings, self.content = settings, content.for_run(self._journal.holds)

    @property
    def scope(self) -> Scope:
        return Scope(self, self.address.span_id)

    def emit(
        self,
        type: str,
        span_id: str,
        parent_id: str | None = None,
        attrs: dict[str, Any] = _NOTHING,
        metrics: dict[str, Any] = _NOTHING,
        body: Raw = NO_BODY,
    ) -> bool:
        """Write one event, and say whether that worked. Everything in it must already be redacted."""
        address, ts = self.address, now()
        # Times order the events and tell them apart, but a clock can be coarse, or be set back.
        ts = self._last_ts = ts if ts > self._last_ts + _TICK_S else self._last_ts + _TICK_S
        event = Event(ts, address.run_id, address.trace_id, span_id, parent_id, type, attrs, metrics, body)
        line = encode_events((event,))
        if self.settings.log_events:
            _log(line)
        if not self._journal.write(line, type in _VITAL):
            self._lost_events += type != "recording.gap"
            if type in _CALL_ENDS:
                losses.count_lost_call(self.settings.home_path)
            return False
        if self._lost_events and type != "recording.gap":
            self._mark_gap()
        return True

    def note(self, type: str, attrs: dict[str, Any] = _NOTHING, body: Raw = NO_BODY) -> None:
        """Write an event about the run as a whole."""
        self.emit(type, self.address.span_id, attrs=attrs, body=body)

    def swallow(self, error: Exception) -> None:
        """Count a failure of Backtrail's own, and mark it on the run."""
        report_bug(error)
        self._lost_events += 1
        self._mark_gap()

    def close_streams(self, *, begun_only: bool) -> None:
        for stream in list(self.unfinished) if self.unfinished else ():
            if stream.begun or not begun_only:
                stream.close()

    def close(self) -> None:
        self.ended = True
        if self._lost_events:
            self._mark_gap()
        self._journal.close()

    def _mark_gap(self) -> None:
        if self.emit("recording.gap", self.address.span_id, metrics={"lost_events": self._lost_events}):
            self._lost_events = 0

    def _write_pieces(self, attrs: dict[str, Any], body: Raw) -> bool:
        return self.emit("content", self.address.span_id, attrs=attrs, body=body)

    def _after_fork(self) -> None:
        self._journal.leave_to_parent()
        self.unfinished.clear()
        self.pieces = PieceWriter(self._write_pieces)
        self._lost_events = 0


def open_recorder(run_id: str) -> Recorder | None:
    """This process's recorder of a run, if it has one open."""
    return next(
        (found for found in list(_recorders) if found.address.run_id == run_id and not found.ended), None
    )


def _log(line: bytes) -> None:
    import logging

    logging.getLogger("backtrail.events").info("%s", line.decode().rstrip())


def _restart_in_child() -> None:
    for recorder in _recorders:
        recorder._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)

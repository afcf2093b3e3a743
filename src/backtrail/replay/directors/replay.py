"""Answers each call from the recording, matched by content."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import msgspec

from backtrail import values
from backtrail.analysis.periods import Period
from backtrail.jsontext import dumps, loads
from backtrail.model.events import Event, as_body
from backtrail.record.context import scope_var
from backtrail.record.recorder import Recorder
from backtrail.record.seam import Call, Directive, Director
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.aftermath import note_effect
from backtrail.replay.directors import outcomes
from backtrail.replay.directors.bare_tools import BareTools
from backtrail.replay.directors.matching import Match, Matcher
from backtrail.replay.directors.outcomes import MAX_WAIT_S, FinishingOrder
from backtrail.replay.directors.requests import LiveRequests, Request
from backtrail.replay.halting import STOP_EVENT, Stop, Stopped, cannot_hold_back
from backtrail.replay.isolation.hosts import AllowedHosts, host_and_port
from backtrail.replay.live_values import LiveValues, ask_for_value
from backtrail.replay.plan import Plan, is_named
from backtrail.replay.tape import Take, Tape
from backtrail.replay.volatile import Bindings, FreshUuids

_CANCEL_GRACE_S = 2.0


class Session(msgspec.Struct, kw_only=True):
    """What the parts of one rerun share within a process."""

    plan: Plan
    tape: Tape
    given_values: Mapping[str, str] = {}
    """The user's values for stand-ins."""
    claims_folder: str | None = None
    sealed: bool = False
    on_stop: Callable[[], None] = lambda: None
    """Called each time that the program is told to stop."""


class _Answering(msgspec.Struct):
    """A call that has its take, and how many of the take's outcomes it has had."""

    take: Take
    served: int = 0


class ReplayDirector(Director):
    def __init__(self, session: Session) -> None:
        self.plan, self.tape, self._session = session.plan, session.tape, session
        self.fresh_uuids = FreshUuids()
        self._hosts = AllowedHosts(self.plan.allowed_hosts)
        began = time.monotonic()
        self.bindings = Bindings(
            recorded_period=self.tape.period,
            live_period=lambda: Period(time.time() - (time.monotonic() - began), time.time()),
            fresh_uuids=self.fresh_uuids,
            same_key=self.has_same_key,
        )
        self.matcher = Matcher(self.tape, self.bindings, session.claims_folder)
        self.live = LiveRequests(self.matcher.recorded)
        self.live.originals |= session.given_values
        self.live_values = LiveValues(self.bindings.live_of, self.live.originals)
        self.bare_tools = BareTools(self.tape, self.plan.live_tools)
        # A chaos trial keeps a clock of its own.
        self._order = FinishingOrder(() if self.plan.trial else self.tape.takes)
        self._recorder: Recorder | None = None
        self._answering: dict[str, _Answering] = {}
        self._performing: dict[str, Directive] = {}
        self._stop: Stop | None = None
        self._lock = threading.RLock()

    def attach(self, recorder: Recorder) -> None:
        self._recorder = self._recorder or recorder
        recorder.directors.insert(0, self)
        recorder.offline = True

    def direct(self, call: Call) -> Directive | None:
        with self._lock:
            if self._stop:
                self.stop(call, self._stop)
            try:
                return self._retry(call) or self.first_attempt(call, self.live.read(call))
            except Exception as error:
                # Left to the program, this could be taken for the call's own failure.
                self.stop(call, Stop(kind="failure", message=f"Backtrail failed at {call.name}: {error!r}"))

    def direct_fallback(self, call: Call) -> Directive | None:
        if call.scope.span_id in self._performing:
            return None
        take = self.peek(call)
        if take and take.outcomes and take.outcomes[-1].attrs.get("estimated"):
            return self.serve(call, take)
        message = f"The fallback of {call.name} was reached, and no result of it was recorded."
        return self.stop(
            call, Stop(kind="miss", message=message, step=take.number if take else None, tool=call.name)
        )

    def peek(self, call: Call) -> Take | None:
        """The take that answers `call`, or that would. It is not used up."""
        with self._lock:
            if answering := self._answering.get(call.scope.span_id):
                return answering.take
            return next((match.take for match in self.matcher.unused(self.live.read(call))), None)

    def first_attempt(self, call: Call, request: Request) -> Directive:
        match = self.matcher.claim(request)
        self._stop_at_limit(call, match)
        if match is None:
            return self.unrecorded(call, request)
        self.note_match(call, match)
        return self.perform(call, match.take) if self.is_live(call) else self.serve(call, match.take)

    def unrecorded(self, call: Call, request: Request) -> Directive:
        allowed = self._hosts.allow(*host_and_port(call.attrs.get("host", "")))
        if call.kind == "io" and (allowed or self.bare_tools.one_is_running()):
            return self.perform(call)
        return self.stop(call, self.matcher.miss(call, request))

    def is_live(self, call: Call) -> bool:
        """Only the running code and the user can say so: the recording's own labels are data."""
        allowed = _is_named(call, self.plan.live_tools) and call.name not in self.plan.served_tools
        return allowed or self.always_runs(call)

    def always_runs(self, call: Call) -> bool:
        marked = call.kind == "tool" and bool(call.attrs.get("live"))
        return marked or _is_named(call, call.recorder.settings.live_tools)

    def may_connect(self) -> bool:
        """Code runs inside a step only if the step was let run."""
        scope = scope_var.get()
        return not self._session.sealed and (bool(scope and scope.within) or self.bare_tools.one_is_running())

    def serve(self, call: Call, take: Take) -> Directive:
        if take.handed_over:
            self.refuse_stand_ins(call, take, "A tool", self.live_values.put_into(" ".join(take.handed_over)))
        if not call.parent.dispatcher:
            in_text = self.bare_tools.among(take.asks, call.payload) if take.asks else []
            for name in (*in_text, *filter(self.bare_tools.lost_decorator, take.calls)):
                if stop := self.unless_let_run(name, take.number or None):
                    self.stop(call, stop)
        answering = self._answering.setdefault(call.scope.span_id, _Answering(take))
        outcome = take.outcomes[answering.served] if answering.served < len(take.outcomes) else None
        answering.served += 1
        labels: dict[str, Any] = {"served_from": take.id}
        if outcome is None and self.tape.crashed:
            message = f"The recording ends in step {take.number}, which never finished."
            self.stop(call, Stop(kind="end", message=message, step=take.number))
        if outcome is None or outcomes.was_cancelled(outcome):
            return self._await_cancellation(call, take, labels)
        labels |= {key: outcome.attrs[key] for key in ("estimated",) if key in outcome.attrs}
        directive = Directive(
            instead=lambda: self._relive(call, take, outcome), final=True, awaited=take.awaited, labels=labels
        )
        if answering.served == len(take.outcomes) and (ready := self._order.turn_of(take)):
            directive.ready, directive.wait_s = ready, min(take.ended_at - take.started_at, MAX_WAIT_S)
        return directive

    def perform(self, call: Call, take: Take | None = None, input: Any = None) -> Directive:
        """Let a call really happen. No tool or server is ever handed a stand-in."""
        if call.kind != "llm":
            sent = dumps([call.attrs.get("path"), loads(call.payload) | values.encode(input or {})])
            self.refuse_stand_ins(call, take, call.name, sent.decode())
        directive = Directive(input=input, labels={"live": take.id if take else True})
        self._performing[call.scope.span_id] = directive
        return directive

    def unless_let_run(self, bare_tool: str, step: int | None = None) -> Stop | None:
        """A reply that asks for a tool with no decorator is the last point at which to hold that back."""
        if self.bare_tools.let_run(bare_tool):
            self.note_effect("tool", bare_tool)
            return None
        return Stop(kind="unheld", message=cannot_hold_back([bare_tool]), step=step, tool=bare_tool)

    def leave_import(self) -> None:
        """The agent is about to be called. What its process did outside it answers none of its calls."""
        self.matcher.discard(take for take in self.tape.takes if take.borrowed)

    def _relive(self, call: Call, take: Take, outcome: Event) -> Any:
        def past_the_end() -> NoReturn:
            message = (
                f"The program read more from step {take.number} ({take.name}) than it did when recorded."
            )
            self.stop(call, Stop(kind="miss", message=message, step=take.number))

        try:
            result = outcomes.relive(outcome, self.live_values, past_the_end)
        except values.UnrestorableError as error:
            message = (
                f"Step {take.number} ({take.name}) gave {error}. Import that class before the call, "
                "return plain data, or mark the tool live=True."
            )
            self.stop(call, Stop(kind="unrestorable", message=message, step=take.number))
        if outcome.attrs.get("error_type") == "CancelledError":
            # A stream that was given up part way: its frames are served, and then it hangs as it did.
            result.broken_by = self._await_cancellation(call, take, {})
        return result

    def waiting_up_to(self, last: int) -> list[Take]:
        """The steps up to this number that the program has yet to ask for."""
        due = (take for take in self.tape.takes if 0 < take.number <= last and not take.inside)
        return [take for take in due if not self.matcher.is_used(take)]

    def note_match(self, call: Call, match: Match) -> None:
        if forgiven := [pair for pair in match.forgiven if pair.recorded != pair.live]:
            call.note("replay.forgiven", {}, body=as_body(forgiven))

    def stop(self, call: Call, stop: Stop) -> NoReturn:
        """Stop the program at this call, and at any that it makes after catching that."""
        with self._lock:
            if self._stop is None:
                self._stop = stop
                call.note(STOP_EVENT, {"kind": stop.kind}, body=call.recorder.content.keep(dumps(stop)))
        self._session.on_stop()
        raise Stopped(self._stop.message) from None

    def note_effect(self, kind: str, subject: str) -> None:
        if self._recorder:
            note_effect(self._recorder, kind, subject)

    def finish(self) -> None:
        """Leave what only this process knows, and the verdict needs."""
        seen = {"uuids": self.fresh_uuids.all, "stand_ins": list(self.live.originals)}
        if self._recorder:
            self._recorder.note("replay.seen", body=as_body(seen))

    def refuse_stand_ins(self, call: Call, take: Take | None, receiver: str, text: str) -> None:
        for found in find_stand_ins(text):
            message = ask_for_value(receiver, found.text)
            self.stop(call, Stop(kind="stand-in", message=message, step=take.number if take else None))

    def has_same_key(self) -> bool:
        # Asked late, since the program's own `init` can set the key.
        return bool(
            self._recorder and self._recorder.content.redactor.describe()["key_id"] == self.tape.key_id
        )

    def _retry(self, call: Call) -> Directive | None:
        if (answering := self._answering.get(call.scope.span_id)) is None:
            return self._performing.get(call.scope.span_id)
        if call.attrs.get("sdk_retry"):
            # SDKs retry a broken connection whatever they are told. It breaks again.
            answering.served -= 1
        if answering.served < len(answering.take.outcomes):
            return self.serve(call, answering.take)
        del self._answering[call.scope.span_id]
        return None

    def observe(self, call: Call, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        if take_id := attrs.get("served_from") or attrs.get("live"):
            self._order.finish(take_id)
        if "status" not in attrs:
            self._answering.pop(call.scope.span_id, None)
            self._performing.pop(call.scope.span_id, None)

    def _stop_at_limit(self, call: Call, match: Match | None) -> None:
        if (last := self.plan.to) is None or (match and match.take.number <= last):
            return
        waiting = self.waiting_up_to(last)
        # A later step may overtake earlier ones that ran alongside it.
        if not waiting or (match and not any(map(match.take.overlaps, waiting))):
            self.stop(call, Stop(kind="limit", message=f"Stopped after step {last}.", step=last))

    def _await_cancellation(self, call: Call, take: Take, labels: dict[str, Any]) -> Directive:
        # The caller's deadline may have covered all the steps before, which now take no time.
        wait_s = 1.5 * (take.ended_at - self.tape.period.start) + _CANCEL_GRACE_S
        message = (
            f"Step {take.number} ({take.name}) was given up when recorded, and not within {wait_s:.0f} s now."
        )
        stop = Stop(kind="miss", message=message, step=take.number)
        return Directive(
            wait_s=wait_s,
            instead=lambda: self.stop(call, stop),
            final=True,
            awaited=take.awaited,
            labels=labels,
        )


def _is_named(call: Call, patterns: tuple[str, ...]) -> bool:
    return call.kind == "tool" and is_named(call.name, patterns)

"""Serves the steps before a fork's point, applies its edit, and lets the model go on live."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from typing import Any

from backtrail import values
from backtrail.jsontext import as_text, dumps, loads
from backtrail.model.wire import Frame, WireResponse
from backtrail.record.seam import Call, Directive
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.directors.editing import (
    RequestEditor,
    offers_hosted_tool,
    protocol_of,
    replaced_outcome,
    reply_of,
)
from backtrail.replay.directors.matching import Match
from backtrail.replay.directors.replay import ReplayDirector, Session
from backtrail.replay.directors.requests import Request
from backtrail.replay.halting import Stop
from backtrail.replay.ledger import price_of
from backtrail.replay.live_values import ask_for_value
from backtrail.replay.plan import Fork
from backtrail.replay.tape import Take
from backtrail.replay.text_tools import text_requests


class ForkDirector(ReplayDirector):
    def __init__(self, session: Session, fork: Fork) -> None:
        super().__init__(session)
        self._fork = fork
        self._editor = RequestEditor(fork.edit)
        self._point = next((take for take in self.tape.takes if take.number == fork.at), None)
        self._reached = False
        self._stops_at_end: dict[str, Stop] = {}
        self._by_place: dict[tuple[Any, ...], deque[Take]] = defaultdict(deque)
        for take in self.tape.takes:
            # A model's name is a setting like any other, which the changed code may change too.
            for name in (take.name, None) if take.kind == "llm" else (take.name,):
                self._by_place[take.spans, take.kind, take.inside is not None, name].append(take)
        earlier = sum(0 < take.number < fork.at and not take.inside for take in self.tape.takes)
        self._steps = fork.at - 1 - earlier
        """Steps that are inferred, or skipped inside served ones, have numbers but never come by."""

    def first_attempt(self, call: Call, request: Request) -> Directive:
        if call.kind == call.parent.within == "llm":
            # The HTTP call of an `@llm` function that was let run.
            return self._send(call)
        match = self.matcher.claim(request)
        if not (match and match.take.borrowed):
            self._count_step(call)
        if match:
            self.note_match(call, match)
        take = match.take if match else None if call.kind == "io" else self._by_occurrence(call)
        if take and self._is_earlier(take):
            return self.perform(call, take) if self._must_run(call, take) else self.serve(call, take)
        if take and take is self._point:
            self._reached = True
            return self._at_point(call, request, take, same_input=match is not None)
        return self._after_point(call, request, match)

    def observe(self, call: Call, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        super().observe(call, attrs, metrics)
        ledger = self.plan.ledger
        if ledger and ledger.max_cost_usd is not None and "live" in attrs and metrics:
            model = self._fork.edit.model or call.name
            ledger.add_cost(price_of(model, metrics, call.recorder.settings) or 0.0)
        stop = self._stops_at_end.pop(call.scope.span_id, None)
        # A generator's reply is whole only now, and a loop parses no less than the whole.
        if call.kind == "llm" and "live" in attrs and attrs.get("generator"):
            stop = stop or self._bare_tool_in(call, call.result)
        if stop:
            self.stop(call, stop)

    def _at_point(self, call: Call, request: Request, take: Take, *, same_input: bool) -> Directive:
        edit = self._fork.edit
        if directive := replaced_outcome(call, edit, take):
            replies = call.kind == "llm" and directive.instead
            if replies and (stop := self._bare_tool_in(call, replies())):
                self.stop(call, stop)
            return directive
        if call.kind == "llm":
            return self._ask_model(call)
        if self.is_live(call):
            return self.perform(call, take, values.restore(edit.arguments))
        if edit.arguments is None:
            return self.serve(call, take) if same_input else self._unrecorded_tool(call)
        edited = self.live.read(call, dumps(loads(call.payload) | edit.arguments))
        match = next(self.matcher.unused(edited), None) or self.matcher.used(edited)
        return self.serve(call, match.take) if match else self._unrecorded_tool(call)

    def _after_point(self, call: Call, request: Request, match: Match | None) -> Directive:
        if call.kind == "llm":
            return self._ask_model(call)
        if self.always_runs(call):
            return self.perform(call)
        # A live model may ask again for what it was told once.
        if (match := match or self.matcher.used(request)) is None:
            if call.kind == "io":
                return self.unrecorded(call, request)
            return self.perform(call) if self.is_live(call) else self._unrecorded_tool(call)
        if match.take is self._point:
            if directive := replaced_outcome(call, self._fork.edit, match.take):
                return directive
            if self.is_live(call):
                return self.perform(call)
        return self.perform(call) if self._must_run(call, match.take) else self.serve(call, match.take)

    def _by_occurrence(self, call: Call) -> Take | None:
        """The take of a call whose content has changed: the next one of its name within the same spans."""
        candidates = self._unused_at_place_of(call)
        if (first := next(candidates, None)) is None:
            self._require_past_point(call)
            return None
        if not (self._is_earlier(first) or first is self._point):
            return None
        key = self.matcher.recorded.read(first).key()
        for rival in takewhile(lambda take: take.started_at < first.ended_at, candidates):
            if self.matcher.recorded.read(rival).key() != key:
                message = (
                    f"This call to {call.name} has changed, and could be step {first.number} or step "
                    f"{rival.number}, which ran side by side. Fork before them, or give each its own span."
                )
                self.stop(call, Stop(kind="ambiguous", message=message, step=first.number))
        return first if self.matcher.use(Match(first, [])) else self._by_occurrence(call)

    def _unused_at_place_of(self, call: Call) -> Iterator[Take]:
        for name in (call.name, None):
            takes = self._by_place[call.parent.path, call.kind, call.parent.within is not None, name]
            while takes and self.matcher.is_used(takes[0]):
                takes.popleft()
            if takes:
                break
        unused = (take for take in takes if not self.matcher.is_used(take))
        return filter(self._lags, takewhile(self._is_earlier, unused)) if self._reached else unused

    def _is_earlier(self, take: Take) -> bool:
        if take.borrowed and self._point:
            return take.started_at < self._point.started_at
        return take.number < self._fork.at

    def _lags(self, take: Take) -> bool:
        """Whether an earlier take is on a parallel branch, and so may come after the point this time."""
        point = self._point
        return point is not None and (take.spans != point.spans or take.overlaps(point))

    def _require_past_point(self, call: Call) -> None:
        """Steps before the point are never paid for again, so a call that may be one is not made."""
        if not self._reached and (waiting := self.waiting_up_to(self._fork.at - 1)):
            message = (
                f"This call to {call.name} is none of the recorded steps, and step {waiting[0].number} "
                f"({waiting[0].name}) has not been made. The code has changed before the fork's point: "
                f"fork with --at {waiting[0].number}."
            )
            self.stop(call, Stop(kind="ambiguous", message=message, step=waiting[0].number))
        self._reached = self._reached or self._point is None

    def _must_run(self, call: Call, take: Take) -> bool:
        """A tool that is only allowed to run is still served, if the recording can serve it."""
        if self.always_runs(call):
            return True
        return self.is_live(call) and any(values.unrestorable(end.read_body()) for end in take.outcomes)

    def _ask_model(self, call: Call) -> Directive:
        if offers_hosted_tool(call):
            self.refuse_stand_ins(call, None, "A tool of the provider's", call.payload.decode())
        if self.plan.ledger and (cap := self.plan.ledger.cap_reached(or_count_call=True)):
            self.stop(call, Stop(kind="cap", message=cap))
        return self._send(call)

    def _send(self, call: Call) -> Directive:
        request, changes = self._editor.edited(call)
        directive = self.perform(call, input=request)
        if changes:
            directive.labels["sent_with"] = changes
        # This holds a stream back to its end. A hooked framework stops its own tools, and needs no look.
        if not call.parent.dispatcher:
            directive.alter = partial(self._vetted, call)
        return directive

    def _vetted(self, call: Call, result: Any) -> Any:
        if (stop := self._bare_tool_in(call, result)) is None:
            return result
        # The program cannot act on a whole reply before its step ends, and by then its cost is recorded.
        self._stops_at_end[call.scope.span_id] = stop
        if isinstance(result, WireResponse) and result.streamed:
            whole = Frame(0.0, dumps(protocol_of(call).body_of(result)).decode())
            return WireResponse(result.status, [("content-type", "application/json")], [whole])
        return result

    def _bare_tool_in(self, call: Call, result: Any) -> Stop | None:
        if call.parent.dispatcher or (reply := reply_of(call, result)) is None:
            return None
        asked = [(tool.name, tool.arguments) for tool in reply.tool_calls if not tool.hosted]
        bare = [(name, as_text(arguments)) for name, arguments in asked if self.bare_tools.is_bare(name)]
        if not asked:
            bare = [
                (name, reply.text) for name in self.bare_tools.among(text_requests(reply.text), call.payload)
            ]
        for name, arguments in bare:
            if stop := self.unless_let_run(name):
                return stop
            for found in find_stand_ins(arguments):
                return Stop(kind="stand-in", message=ask_for_value(name, found.text))
        return None

    def _unrecorded_tool(self, call: Call) -> Directive:
        arguments = dumps(values.plain(loads(call.recorder.content.keep(call.payload)))).decode()
        message = (
            f"{call.name} was never recorded with the arguments {arguments[:200]}. "
            f"To let it run for real, add --live-tools={call.name}"
        )
        self.stop(call, Stop(kind="miss", message=message, tool=call.name))

    def _count_step(self, call: Call) -> None:
        self._steps += call.kind != "io"
        if (last := self.plan.to) is not None and self._steps > last:
            self.stop(call, Stop(kind="limit", message=f"Stopped after step {last}.", step=last))

"""The inside of a chaos trial: a replay in which one step is broken."""

from functools import partial

from msgspec.structs import replace

from backtrail.policies.injection import inject
from backtrail.record.process import Process
from backtrail.record.seam import Call, Directive, Director
from backtrail.replay.directors.clock import VirtualClock
from backtrail.replay.directors.outcomes import relive
from backtrail.replay.directors.replay import ReplayDirector
from backtrail.replay.halting import Stop
from backtrail.replay.plan import Breakage
from backtrail.replay.tape import Take

OUTAGE = "outage"
"""HTTP 503 on every attempt. Every other fault strikes the first attempt only."""
FALLBACK_EVENT = "chaos.fallback"

_SLOW_S = 30.0
_MAX_STRIKES = 100


def join_trial(process: Process, trial: Breakage, replay: ReplayDirector) -> None:
    clock = VirtualClock()
    clock.install()
    director = TrialDirector(replay, clock, trial.step_id, trial.fault)
    process.on_run.append(lambda recorder: recorder.directors.insert(0, director))


class TrialDirector(Director):
    """Asked before the replay's director, so that a fault uses up no recording."""

    def __init__(self, replay: ReplayDirector, clock: VirtualClock, step_id: str | None, fault: str) -> None:
        self._replay = replay
        self._clock = clock
        self._step_id = step_id
        self._fault = fault
        self._strikes = 0

    def direct(self, call: Call) -> Directive | None:
        self._clock.follow_caller()
        take = self._replay.peek(call)
        if take and take.id == self._step_id and (self._fault == OUTAGE or not self._strikes):
            return self._strike(call, take)
        return self._serve(call, take) if self._strikes else None

    def direct_fallback(self, call: Call) -> None:
        call.note(FALLBACK_EVENT, {})

    def _strike(self, call: Call, take: Take) -> Directive | None:
        self._strikes += 1
        if self._strikes > _MAX_STRIKES:
            self._replay.stop(
                call, Stop(kind="limit", message=f"It was still retrying after {_MAX_STRIKES} attempts.")
            )
        kind = "5xx" if self._fault == OUTAGE else self._fault
        fault = inject(call, kind, _SLOW_S if kind == "slow" else None)
        if fault and fault.instead:
            fault = replace(fault, awaited=take.awaited)
        if fault and fault.instead and kind == "timeout":
            # The worst case: a thread that is left running, beside which no retry may start.
            return replace(fault, labels=fault.labels | {"hangs": True})
        if fault is None or fault.instead:
            return fault
        if (spoil := fault.alter) and not self._replay.is_live(call):
            # Served without being used up: a program that sees the damage may ask again.
            ended = Stop(kind="miss", message="The program read past the recorded result.")
            past_the_end = partial(self._replay.stop, call, ended)
            result = partial(relive, take.outcomes[-1], self._replay.live_values, past_the_end)
            return Directive(instead=lambda: spoil(result()), awaited=take.awaited, labels=fault.labels)
        answer = self._serve(call, take) or Directive()
        return replace(answer, wait_s=fault.wait_s, alter=fault.alter, labels=answer.labels | fault.labels)

    def _serve(self, call: Call, take: Take | None) -> Directive | None:
        """A recorded success is an ordinary attempt here, which an open circuit or a budget may refuse."""
        directive = self._replay.direct(call)
        succeeded = (
            take and len(take.outcomes) == 1 and not {"status", "estimated"} & take.outcomes[0].attrs.keys()
        )
        return replace(directive, final=False) if directive and succeeded else directive

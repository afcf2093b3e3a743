"""Breaks each step of a recorded run in turn, and judges how the program took it."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.jsontext import as_text, loads_or_text
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run, Step
from backtrail.policies.fault_specs import KINDS, SPOILERS, is_kind
from backtrail.policies.injection import GARBAGE
from backtrail.replay.aftermath import end_labels, stopped_call
from backtrail.replay.directors.chaos import FALLBACK_EVENT, OUTAGE
from backtrail.replay.plan import Breakage, Plan
from backtrail.replay.rerun import Rerun, Rerunner
from backtrail.replay.tape import outermost_steps
from backtrail.replay.verdict import judge
from backtrail.replay.waiting import in_parallel

DEFAULT_FAULTS = ("timeout", "429", OUTAGE, "empty", "malformed")

Outcome = Literal["recovered", "degraded", "crashed", "bad_data", "left"]

MAX_TRIALS = 2000
"""Unless the steps are chosen. Each trial is a replay, so the time grows with the square of a run's steps."""
_SUGGESTED_STEPS = 10
_LEAST_TIMEOUT_S = 120
_SLOWEST = 10
"""A trial is ended once it has taken that long, and this many times as long as with nothing broken."""


class Trial(msgspec.Struct, kw_only=True):
    step: int
    name: str
    fault: str
    outcome: Outcome
    detail: str
    run: str
    """The id of the trial's own record."""


class ChaosReport(msgspec.Struct, kw_only=True):
    verdict: Literal["resilient", "fragile", "undecided"]
    """`fragile` if a trial crashed or took bad data. Otherwise `undecided` if one left the recording."""
    step: int | None
    """The first step at which the program is fragile."""
    runs: list[str]
    faults: list[str]
    counts: dict[Outcome, int]
    trials: list[Trial]

    @property
    def exit_code(self) -> int:
        return {"resilient": 0, "fragile": 1, "undecided": 3}[self.verdict]


def plan_trials(run: Run, faults: Sequence[str], numbers: Sequence[int] = ()) -> list[tuple[Step, str]]:
    """Each step with each fault that it can have. `numbers` chooses some steps only."""
    if unknown := [fault for fault in faults if fault != OUTAGE and not is_kind(fault)]:
        raise BacktrailError(
            f"There is no kind of fault called {unknown[0]!r}. The kinds are {', '.join(KINDS)}, {OUTAGE} "
            "and any HTTP status from 400 to 599."
        )
    chosen = {numbered_step(run, number).id for number in numbers}
    steps = [step for step in outermost_steps(run) if not chosen or step.id in chosen]
    trials = [(step, fault) for step in steps for fault in faults if _can_have(step, fault)]
    if not trials:
        raise NoVerdictError("There is nothing to break: no recorded call here can have these faults.")
    if len(trials) > MAX_TRIALS and not chosen:
        firsts = sorted({(step.name, step.code): step.number for step in reversed(steps)}.values())
        flags = " ".join(f"--step {number}" for number in firsts[:_SUGGESTED_STEPS])
        raise BacktrailError(
            f"That would be {len(trials):,} replays, and the limit is {MAX_TRIALS:,}. "
            f"Choose steps, such as the first of each kind: {flags}"
        )
    return trials


def run_trials(
    rerunner: Rerunner,
    plan: Plan,
    trials: Sequence[tuple[Step, str]],
    *,
    jobs: int | None = None,
    on_trial: Callable[[], None] = lambda: None,
) -> ChaosReport:
    def breaking(step: Step | None, fault: str) -> Plan:
        return msgspec.structs.replace(plan, trial=Breakage(step.id if step else None, fault))

    control = rerunner.rerun(breaking(None, ""))
    if (unbroken := judge(rerunner.run, control)).verdict != "faithful":
        raise NoVerdictError(f"Even with nothing broken, this run does not replay. {unbroken}")
    timeout_s = max(_LEAST_TIMEOUT_S, _SLOWEST * (control.run.duration_ms or 0) / 1000)
    reruns = in_parallel(lambda trial: rerunner.rerun(breaking(*trial), timeout_s=timeout_s), trials, jobs)
    judged = []
    for (step, fault), rerun in zip(trials, reruns, strict=True):
        outcome, detail = _judge(control.run, rerun, step, fault)
        if outcome == "crashed" and (rerun.run.duration_ms or 0) >= 1000 * timeout_s:
            detail = f"It was still running after {timeout_s:.0f} s."
        judged.append(
            Trial(
                step=step.number,
                name=step.name,
                fault=fault,
                outcome=outcome,
                detail=detail,
                run=rerun.run.id,
            )
        )
        on_trial()
    counts = Counter(trial.outcome for trial in judged)
    fragile = next((trial.step for trial in judged if trial.outcome in ("crashed", "bad_data")), None)
    return ChaosReport(
        verdict="fragile" if fragile else "undecided" if counts["left"] else "resilient",
        step=fragile,
        runs=[control.run.id, *(trial.run for trial in judged)],
        faults=list(dict.fromkeys(trial.fault for trial in judged)),
        counts=dict(counts),
        trials=judged,
    )


def _can_have(step: Step, fault: str) -> bool:
    if step.status in ("running", "cancelled"):
        return False
    if fault not in SPOILERS:
        return True
    has_result = step.status == "ok" and not step.estimated and not step.attrs.get("generator")
    return has_result and (step.kind == "llm" or step.output not in (None, "", [], {}))


def _judge(control: Run, rerun: Rerun, step: Step, fault: str) -> tuple[Outcome, str]:
    trial = rerun.run
    struck = next((made for made in trial.steps if any(attempt.injected for attempt in made.attempts)), None)
    if rerun.stop:
        return _judge_stop(rerun, struck if fault in SPOILERS else None)
    if struck is None:
        return "left", "The program never reached the step."
    if trial.status in ("failed", "crashed") and _ending(trial) != _ending(control):
        return "crashed", f"{trial.error.type}: {trial.error.message}" if trial.error else trial.reason or ""
    if step.estimated and _fell_back(trial):
        return "degraded", "It used its fallback, as it did when recorded."
    if any(_answered(made, step) for made in trial.steps if not (fault in SPOILERS and made is struck)):
        if len(_served(trial)) < len(_served(control)):
            return "degraded", "It got the result, but then left out later steps."
        return "recovered", "It got the recorded result, and ended as recorded."
    if fault in SPOILERS:
        return "bad_data", "It ran to its end on the damaged result."
    return "degraded", "It handled the error, and ended without the result."


def _judge_stop(rerun: Rerun, spoiled: Step | None) -> tuple[Outcome, str]:
    stop, call = rerun.stop, stopped_call(rerun.run)
    assert stop is not None
    if call and any(note.type == FALLBACK_EVENT for note in call.notes):
        return "degraded", f"It reached the fallback of {call.name}."
    if stop.kind == "limit":
        return "crashed", stop.message
    if stop.kind == "miss" and call and spoiled and _carries(call, spoiled):
        return "bad_data", f"It passed the damaged result on to {call.name}."
    if stop.kind == "miss" and call:
        return "left", f"It made a call to {call.name} that was not recorded."
    return "left", stop.message


def _carries(call: Step, spoiled: Step) -> bool:
    """Whether the input of `call` holds the damaged result."""
    if call.prompt:
        given = [message.text for message in call.prompt.new_messages]
    else:
        given = list(call.input.values()) if isinstance(call.input, dict) else [call.input]
    if spoiled.kind == "llm":
        # A damaged reply is sent back as history even by a program that has noticed the damage.
        return call.kind == "tool" and spoiled.reply is not None and spoiled.reply.message.text in given
    spellings = (as_text(spoiled.output), str(spoiled.output))
    return any(
        GARBAGE in (text := as_text(value)) or text in spellings or loads_or_text(text) == spoiled.output
        for value in given
    )


def _answered(made: Step, recorded: Step) -> bool:
    return recorded.id in (made.served_from, *end_labels(made, "live")[-1:])


def _served(run: Run) -> set[str]:
    return {step.served_from for step in run.steps if step.served_from}


def _fell_back(run: Run) -> bool:
    return any(step.estimated for step in run.steps)


def _ending(run: Run) -> tuple[object, ...]:
    return run.status, run.reason, run.error and run.error.type

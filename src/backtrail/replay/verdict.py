"""Whether a replay was faithful: a pure function of the recorded run and the record of its rerun."""

import re
from typing import Any, Literal

import msgspec

from backtrail.analysis.periods import period_of
from backtrail.jsontext import dumps, loads
from backtrail.model.run import Run, Step
from backtrail.replay.aftermath import (
    Effects,
    effects_of,
    end_labels,
    ending_of,
    has_agent_answer,
    seen,
    stopped_call,
)
from backtrail.replay.difference import Difference, first_difference
from backtrail.replay.halting import Stop
from backtrail.replay.hints import caveats, likely_causes
from backtrail.replay.printed import is_judged_by_output, lost_line
from backtrail.replay.rerun import Rerun
from backtrail.replay.tape import ancestors, enclosing_steps, redaction_of
from backtrail.replay.volatile import Bindings, Forgiven, FreshUuids

_EXIT_CODES = {"faithful": 0, "diverged": 1, "refused": 3}


class Verdict(msgspec.Struct, kw_only=True):
    verdict: Literal["faithful", "diverged", "refused"]
    step: int | None = None
    """The recorded step at which the replay parted from the recording, or stopped."""
    runs: list[str] = []
    message: str = ""
    code: str | None = None
    """The user's line that made the call, as `file:line`."""
    source: str | None = None
    difference: Difference | None = None
    """In a faithful replay, that of a printed line which is no part of the answer."""
    hints: list[str] = []
    """The likely causes of a divergence, or what a faithful replay leaves unproved."""
    served: int = 0
    forgiven: list[Forgiven] = []
    effects: Effects = msgspec.field(default_factory=Effects)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.verdict]

    def __str__(self) -> str:
        """In plain text, as a failed test shows it."""
        outcome = "diverged" if self.verdict == "diverged" else f"was {self.verdict}"
        lines = [f"The replay {outcome}. {self.message}"]
        if self.code:
            lines.append(f"  at {self.code}: {self.source or ''}")
        if difference := self.difference:
            lines += [f"  in {difference.path}"] * bool(difference.path)
            lines += [f"  recorded: {difference.recorded!r}", f"  now:      {difference.live!r}"]
        return "\n".join([*lines, *self.hints])


def judge(recorded: Run, rerun: Rerun) -> Verdict:
    replayed, stop = rerun.run, rerun.stop
    forgiven = [
        pair
        for note in replayed.notes
        if note.type == "replay.forgiven"
        for pair in msgspec.json.decode(note.body, type=list[Forgiven])
    ]
    verdict = _of_stop(recorded, replayed, stop) or _of_course(recorded, replayed, stop, forgiven)
    verdict.runs, verdict.effects = [replayed.id], effects_of(replayed)
    verdict.served = len({step.served_from for step in replayed.steps} & {step.id for step in recorded.steps})
    verdict.forgiven = list(dict.fromkeys(forgiven))
    if verdict.verdict == "diverged":
        verdict.hints = list(likely_causes(recorded, replayed, verdict.difference, verdict.effects))
    elif verdict.verdict == "faithful":
        verdict.hints = list(caveats(recorded, replayed, verdict.effects, is_whole=stop is None))
    return verdict


def _of_stop(recorded: Run, replayed: Run, stop: Stop | None) -> Verdict | None:
    if stop is None or stop.kind in ("limit", "end"):
        return None
    # A program that was killed would have gone on, as this one did.
    if recorded.status in ("crashed", "running") and stop.kind == "miss" and not _unasked(recorded, replayed):
        return Verdict(verdict="faithful", message="The recording ends here, before the run did.")
    call = stopped_call(replayed)
    apart = _recorded_apart(recorded, replayed, call) if call and stop.kind == "miss" else None
    return Verdict(
        verdict="diverged" if stop.kind == "miss" and not apart else "refused",
        step=None if apart else stop.step or (call and call.number) or None,
        message=apart or stop.message,
        code=call.code if call else None,
        source=call.attrs.get("source") if call else None,
        difference=None if apart else stop.difference,
    )


def _recorded_apart(recorded: Run, replayed: Run, call: Step) -> str | None:
    """A call that went to another run of the process, which is not at hand, is no sign of a change."""
    if any(event.type == "process.start" for event in recorded.events):
        return None
    around = ancestors(call, {span.id: span for span in replayed.spans} | {s.id: s for s in replayed.steps})
    agent = next((group for group in reversed(around) if group.kind == "agent"), None)
    whole = "or record the whole command with `backtrail run`."
    if "entry" in recorded.attrs:
        if agent and agent is next(span for span in replayed.spans if span.kind == "agent"):
            return None
        return (
            f"This call to {call.name} is outside the one agent call that this run holds, and no other run "
            f'at hand has it. Move it into the agent or under `if __name__ == "__main__"`, {whole}'
        )
    if agent and "command" in recorded.attrs and all(span.name != agent.name for span in recorded.spans):
        return (
            f"The program calls the agent {agent.name}. After init() each such call is a run of its own, "
            f"and none that is at hand has this call to {call.name}. Replay the agent's run, {whole}"
        )
    return None


def _of_course(recorded: Run, replayed: Run, stop: Stop | None, forgiven: list[Forgiven]) -> Verdict:
    """Every call was answered. What is left to check is that all were made, and how the run ended."""
    last = stop.step if stop else None
    if unasked := [step for step in _unasked(recorded, replayed) if last is None or step.number <= last]:
        step, others = unasked[0], len(unasked) - 1
        message = (
            f"Step {step.number} ({step.name}) was never asked for"
            + f", nor were {others} more" * bool(others)
        )
        message += f". This time the program {ending_of(replayed)}." if replayed.status == "failed" else "."
        return Verdict(
            verdict="diverged",
            step=step.number,
            message=message,
            code=step.code,
            source=step.attrs.get("source"),
        )
    if stop or recorded.status in ("crashed", "running"):
        return Verdict(verdict="faithful", step=last, message=stop.message if stop else "")
    if not _ended_alike(recorded, replayed):
        message = f"When recorded the program {ending_of(recorded)}, and this time it {ending_of(replayed)}."
        return Verdict(verdict="diverged", message=message)
    bindings = _bindings(recorded, replayed, forgiven)
    # The run of a process has no answer of its own if it called agents, and theirs are in their runs.
    has_answer = "agent_run_id" not in recorded.attrs and any(map(has_agent_answer, (recorded, replayed)))
    if has_answer and (difference := first_difference(_answer(recorded), _answer(replayed), bindings)):
        return Verdict(
            verdict="diverged", message="The answer is not the recorded one.", difference=difference
        )
    forgiven += bindings.forgiven
    printed = lost_line(recorded, replayed)
    if printed and is_judged_by_output(recorded, replayed):
        return Verdict(
            verdict="diverged", message="The printed result is not the recorded one.", difference=printed
        )
    message = f"It {ending_of(replayed)}, as recorded." * (recorded.status == "failed")
    return Verdict(verdict="faithful", message=message, difference=printed)


def _unasked(recorded: Run, replayed: Run) -> list[Step]:
    calls = (*replayed.steps, *replayed.io_calls)
    ran = {label for step in calls for label in end_labels(step, "live")}
    asked = ran | {label for step in calls for label in end_labels(step, "served_from")}
    inside = enclosing_steps(recorded)
    return [
        step
        for step in recorded.steps
        if step.id in inside and step.id not in asked and (inside[step.id] is None or inside[step.id] in ran)
        # Whether a step that was given up gets to start at all is a race.
        if step.status not in ("cancelled", "running")
    ]


def _ended_alike(recorded: Run, replayed: Run) -> bool:
    codes = {run.attrs.get("exit_code") for run in (recorded, replayed)}
    errors = {run.error.type for run in (recorded, replayed) if run.error}
    same_status = len({run.status.replace("degraded", "ok") for run in (recorded, replayed)}) == 1
    return same_status and len(errors) <= 1 and (None in codes or len(codes) == 1)


def _answer(run: Run) -> Any:
    """A live object is recorded by its `repr`, whose address means nothing."""
    return loads(re.sub(rb" at 0x[0-9a-fA-F]+", b"", dumps(run.answer)))


def _bindings(recorded: Run, replayed: Run, forgiven: list[Forgiven]) -> Bindings:
    bindings = Bindings(
        recorded_period=period_of(recorded),
        live_period=lambda: period_of(replayed),
        fresh_uuids=FreshUuids(seen(replayed, "uuids")),
        same_key=lambda: redaction_of(recorded).get("key_id") == redaction_of(replayed).get("key_id"),
    )
    bindings.bind(forgiven)
    return bindings

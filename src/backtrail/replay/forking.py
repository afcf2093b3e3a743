"""Forks a run once or many times, and grades what comes of it."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from backtrail import values
from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.jsontext import as_text
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run, Step, total
from backtrail.redact.redactor import Redactor
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.aftermath import effects_of, end_labels, ending_of, stopped_call
from backtrail.replay.grading import Goal, Sample
from backtrail.replay.keys import missing_model_keys
from backtrail.replay.ledger import Ledger, price_of
from backtrail.replay.live_values import ask_for_value, only_received
from backtrail.replay.plan import Edit, Fork, Plan, is_named
from backtrail.replay.rerun import Output, Rerunner
from backtrail.replay.waiting import in_parallel


class Forker:
    """Forks of one run that share a goal, and caps on what they spend in all."""

    def __init__(self, rerunner: Rerunner, plan: Plan, goal: Goal) -> None:
        self.rerunner, self.goal, self.plan = rerunner, goal, plan
        self.redactor = Redactor(rerunner.settings)

    def check(self, fork: Fork) -> None:
        """Refuse now whatever would otherwise stop the fork once it had begun to spend."""
        run, plan = self.rerunner.run, self.plan
        point = numbered_step(run, fork.at)
        if plan.to is not None and plan.to < fork.at:
            raise BacktrailError(f"--to {plan.to} would stop before the fork's point, step {fork.at}.")
        self.rerunner.check(self._plan_of(fork))
        outer = next((step for step in run.steps if step.id == point.parent_id), None)
        if outer and not self._always_runs(outer):
            raise BacktrailError(
                f"Step {fork.at} is inside step {outer.number} ({outer.name}), which is served whole. "
                f"Fork with --at {outer.number} --live-tools={outer.name}"
            )
        if point.kind == "tool" and not point.inferred:
            self._check_tool(point, fork)
        self._check_stand_ins(fork)
        if any(step.number > fork.at for step in run.llm_steps) or (
            point.kind == "llm" and not fork.edit.answers
        ):
            self._check_model(fork)

    def sample(self, fork: Fork, output: Output = "capture") -> Sample:
        if cap := self.cap_reached():
            return Sample(run=None, at=fork.at, grade="stopped", message=cap)
        rerun = self.rerunner.rerun(self._plan_of(fork), output)
        run, stop = rerun.run, rerun.stop
        live = [step for step in run.llm_steps if _is_live(step)]
        sample = Sample(
            run=run.id,
            at=fork.at,
            grade="finished",
            answer=run.answer,
            served=sum(step.served_from is not None for step in run.steps),
            live_calls=len(live),
            cost_usd=total(step.cost_usd for step in run.steps if _is_live(step)) if live else 0.0,
            effects=effects_of(run),
        )
        if self.plan.ledger:
            # A function's usage is known only once its step has been assembled.
            self.plan.ledger.add_cost(sum(step.cost_usd or 0 for step in live if "host" not in step.attrs))
        if stop and stop.kind != "limit":
            call = stopped_call(run)
            sample.grade, sample.message, sample.tool = "stopped", stop.message, stop.tool
            sample.step, sample.answer = (call and call.number) or None, None
        elif not stop and self._fell_short(fork, run):
            sample.grade = "stopped"
            sample.message = f"The program {ending_of(run)} before it reached step {fork.at}."
        elif fork.edit.answers and not any(end_labels(step, "edited") for step in run.steps):
            sample.grade = "stopped"
            sample.message = f"The program never made the call of step {fork.at}, so the edit was not tried."
        elif self.goal.is_set and self.goal.is_met(rerun, self.redactor):
            sample.grade = "passed"
        elif live and (error := live[-1].error) and _is_outage(live[-1]):
            sample.grade, sample.step = "stopped", live[-1].number
            sample.message = f"The model could not be asked: {error.type}: {error.message[:200]}"
        else:
            sample.grade = "failed" if self.goal.is_set else "finished"
            ended = f"The program {ending_of(run)}." * (run.status in ("failed", "crashed"))
            sample.message = stop.message if stop else ended
        return sample

    def samples(self, forks: Iterable[Fork], jobs: int) -> Iterator[Sample]:
        return in_parallel(self.sample, forks, jobs)

    def cap_reached(self) -> str | None:
        return self.plan.ledger.cap_reached() if self.plan.ledger else None

    def _fell_short(self, fork: Fork, run: Run) -> bool:
        """Whether the fork was never tried. With no edit, ending sooner may be what the new code does."""
        steps = self.rerunner.run.steps
        if steps[fork.at - 1].inferred or (fork.edit == Edit() and run.status not in ("failed", "crashed")):
            return False
        earlier = {step.id for step in steps[: fork.at - 1]}
        earlier |= {take.id for take in self.rerunner.tape.takes if take.borrowed}
        return all(step.served_from in earlier for step in run.steps if not step.inferred)

    def _plan_of(self, fork: Fork) -> Plan:
        return replace(self.plan, fork=replace(fork, edit=self._whole_edit(fork)))

    def _whole_edit(self, fork: Fork) -> Edit:
        """A fork of a fork goes on with the settings that the first had changed by then."""
        try:
            first = msgspec.convert(self.rerunner.run.attrs.get("fork"), Fork)
        except msgspec.ValidationError:
            return fork.edit
        inherited = first.edit.request_changes if first.at <= fork.at else {}
        return replace(fork.edit, **inherited | fork.edit.request_changes)

    def _always_runs(self, step: Step) -> bool:
        return bool(step.attrs.get("live")) or is_named(step.name, self.rerunner.settings.live_tools)

    def _may_run(self, step: Step) -> bool:
        return self._always_runs(step) or is_named(step.name, self.plan.live_tools)

    def _check_stand_ins(self, fork: Fork) -> None:
        """What the model passed to a tool when recorded, it is likely to pass again."""
        run, unbound = self.rerunner.run, only_received(self.rerunner.run) - self.rerunner.given.keys()
        for step in run.tool_steps:
            edited = step.number == fork.at and (fork.edit.answers or fork.edit.arguments)
            if step.number < fork.at or edited or not self._may_run(step):
                continue
            for found in find_stand_ins(as_text(step.input)):
                if found.text in unbound:
                    raise NoVerdictError(ask_for_value(f"Step {step.number} ({step.name})", found.text))

    def _check_tool(self, point: Step, fork: Fork) -> None:
        if fork.edit.arguments is None:
            return
        arguments = point.input | values.plain(fork.edit.arguments) if isinstance(point.input, dict) else {}
        is_live = self._may_run(point)
        if not is_live and all(
            (step.name, step.input) != (point.name, arguments) for step in self.rerunner.run.steps
        ):
            raise NoVerdictError(
                f"{point.name} was never recorded with these arguments. To let it run for real, "
                f"add --live-tools={point.name}"
            )
        for stand_in in find_stand_ins(as_text(fork.edit.arguments)) if is_live else ():
            raise NoVerdictError(f"--args holds the stand-in {stand_in.text}. Give the value itself.")

    def _check_model(self, fork: Fork) -> None:
        run, settings = self.rerunner.run, self.rerunner.settings
        names = missing_model_keys(run, self.rerunner.program.cwd)
        if names and any("host" in step.attrs for step in run.llm_steps):
            raise NoVerdictError(f"A fork asks the real model, and needs its key. Set {' or '.join(names)}.")
        if self.plan.ledger is None or self.plan.ledger.max_cost_usd is None:
            return
        unpriced = [step.name for step in run.unpriced_steps]
        if (model := self._whole_edit(fork).model) is not None:
            unpriced = [model] * (price_of(model, {"input_tokens": 1, "output_tokens": 1}, settings) is None)
        if unpriced:
            raise NoVerdictError(
                f"The cost of {unpriced[0]} is not known, so a cap on cost cannot be kept. Add it to "
                "`prices` in [tool.backtrail], or use --max-calls."
            )


@contextmanager
def forking(
    rerunner: Rerunner, plan: Plan, goal: Goal, max_calls: int | None, max_cost_usd: float | None
) -> Iterator[Forker]:
    if max_cost_usd is not None and math.isnan(max_cost_usd):
        raise BacktrailError("--max-cost takes an amount in US dollars, such as 0.50.")
    with TemporaryDirectory(prefix="backtrail-", ignore_cleanup_errors=True) as folder:
        if max_calls is not None or max_cost_usd is not None:
            (ledger := Ledger(os.path.join(folder, "ledger"), max_calls, max_cost_usd)).create()
            plan = replace(plan, ledger=ledger)
        yield Forker(rerunner, plan, goal)


def _is_live(step: Step) -> bool:
    return bool(end_labels(step, "live"))


def _is_outage(step: Step) -> bool:
    """A failure that says nothing of the agent. A request that the provider rejects as wrong does."""
    status = step.error.http_status if step.error else None
    if status is None:
        return "host" in step.attrs and step.status != "cancelled"
    return status in (401, 402, 403, 404, 408, 429) or status >= 500

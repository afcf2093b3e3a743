"""One trial: one call of the agent, recorded as one run, with its scores."""

import inspect
import random
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh32_intdigest

from backtrail.errors import BacktrailError, Halt
from backtrail.evals.cases import Case
from backtrail.evals.checks import Attempt, Check, Miss
from backtrail.evals.event_loop import SharedLoop, in_thread
from backtrail.evals.grading import cause_of, reason_of
from backtrail.evals.history import trial_metadata
from backtrail.evals.model import CaseResult, Heading, Trial
from backtrail.evals.subject import Subject, answer_in, streamed
from backtrail.evals.supervision import Begun, Worker
from backtrail.model.events import CallKind, read_events
from backtrail.model.run import Run
from backtrail.policies.fault_specs import Fault
from backtrail.record.context import using
from backtrail.record.journal import MAIN
from backtrail.record.process import Process
from backtrail.record.runs import note_agent_end, note_end
from backtrail.record.seam import Call, Director
from backtrail.workspace import Workspace


class Prepared(NamedTuple):
    case: Case
    result: CaseResult
    """How reports name the case. It holds no trials."""
    checks: dict[str, Check]


class Bench(NamedTuple):
    """What the trials of one evaluation share."""

    heading: Heading
    subject: Subject
    process: Process
    workspace: Workspace
    loop: SharedLoop
    faults: Sequence[Fault]
    seed: int
    checks_may_block: bool
    fault_targets: set[tuple[CallKind, str]]
    """The kind and name of every call that a fault could have met."""
    worker: Worker | None


class Ending(NamedTuple):
    result: Any = None
    error: BaseException | None = None


class TrialTimeout(Exception):
    """The trial ran out of time."""


class TrialAbandoned(Halt):
    """The trial is over, so the agent's next call is not made."""


class RunningTrial(Director):
    """A worker calls `perform`. Another thread may `give_up` first, and only one of them ends the run."""

    def __init__(self, bench: Bench, prepared: Prepared, number: int) -> None:
        self.prepared, self.number = prepared, number
        self._bench = bench
        self._claim = threading.Lock()
        self._abandoned = False
        self._cancel: Callable[[], object] | None = None
        self._random_state = random.getstate()
        labels = {"origin": "eval", "metadata": {"evaluation": bench.heading.id}, **bench.subject.labels}
        if prepared.result.tags:
            labels["tags"] = prepared.result.tags
        if bench.faults:
            labels["faults"] = bench.heading.faults
        self._recorder = bench.process.start_run(labels)
        self._recorder.directors[:0] = [self, *self._fault_directors()]
        if bench.worker:
            run_id = self._recorder.address.run_id
            bench.worker.begin(Begun(bench.heading.id, run_id, prepared.result.position, number))
        self._started = time.monotonic()

    @property
    def unanswered_s(self) -> float:
        """For how long the agent has been at work, or 0 once that is over."""
        return 0.0 if self._claim.locked() else time.monotonic() - self._started

    def direct(self, call: Call) -> None:
        if self._abandoned:
            raise TrialAbandoned
        self._bench.fault_targets.add((call.kind, call.name))

    def perform(self) -> Trial | None:
        """`None` if the trial was given up meanwhile."""
        try:
            with using(self._recorder.scope):
                result = self._call()
                if inspect.isawaitable(result) or inspect.isasyncgen(result):
                    awaited = self._bench.loop.start(_ending_of(lambda: result))
                    self._cancel = awaited.cancel
                    ending = awaited.result()
                else:
                    ending = Ending(streamed(list(result)) if inspect.isgenerator(result) else result)
        except BaseException as error:
            ending = Ending(error=error)
        return self._conclude(ending) if self._claim.acquire(blocking=False) else None

    async def perform_async(self) -> Trial | None:
        """`perform`, on the loop itself."""
        import asyncio

        with using(self._recorder.scope):
            task = asyncio.create_task(_ending_of(self._call))
        self._cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        ending = await task
        if not self._claim.acquire(blocking=False):
            return None
        if self._bench.checks_may_block:
            return await asyncio.wrap_future(in_thread(partial(self._conclude, ending)))
        return self._conclude(ending)

    def give_up(self) -> bool:
        """Take the trial from its worker, unless the agent has already answered."""
        if not self._claim.acquire(blocking=False):
            return False
        self._abandoned = True
        if self._cancel:
            self._cancel()
        return True

    def time_out(self, timeout_s: float) -> Trial:
        """Follows `give_up`."""
        return self._conclude(Ending(error=TrialTimeout(f"No answer within {timeout_s:g} s.")))

    def interrupt(self) -> None:
        """Follows `give_up`. The run gets no scores, so resuming tries the trial again."""
        note_end(self._recorder, KeyboardInterrupt())
        self._close()

    def _fault_directors(self) -> list[Director]:
        if not self._bench.faults:
            return []
        from backtrail.policies.faults import FaultDirector

        # Each trial meets faults of its own, and the same ones in every evaluation with this seed.
        seed = xxh32_intdigest(f"{self._bench.seed} {self.prepared.result.identity} {self.number}".encode())
        return [FaultDirector(self._bench.faults, seed)]

    def _call(self) -> Any:
        args, kwargs = self._bench.subject.arguments(self.prepared.case)
        return self._bench.subject.function(*args, **kwargs)

    def _conclude(self, ending: Ending) -> Trial:
        answer, error = answer_in(ending.result), ending.error
        duration_ms = round((time.monotonic() - self._started) * 1000, 3)
        try:
            note_agent_end(self._recorder, error, self._random_state)
            with using(False):
                return self._grade(Attempt(answer, duration_ms, self._read_run), error)
        finally:
            self._close()

    def _grade(self, attempt: Attempt, error: BaseException | None) -> Trial:
        recorder, content = self._recorder, self._recorder.content
        checked = {} if error else {name: check(attempt) for name, check in self.prepared.checks.items()}
        misses = [*_misses_of_ending(attempt, error), *filter(None, checked.values())]
        trial = Trial(
            run=recorder.address.run_id,
            number=self.number,
            passed=not misses,
            duration_ms=attempt.duration_ms,
        )
        if recorder.totals or _may_have_children():
            trial.cost_usd, trial.unpriced_steps = attempt.run.cost_usd, len(attempt.run.unpriced_steps)
        if misses:
            trial.failure, trial.step = cause_of(attempt.run, misses, recorder.settings)
            miss = next((miss for miss in misses if miss.failure == trial.failure), misses[0])
            trial.reason = reason_of(miss, content)
        for name, missed in checked.items():
            comment = {"comment": reason_of(missed, content)} if missed else {}
            recorder.note("score", {"name": f"check.{name}", "value": not missed} | comment)
        recorder.note("score", {"name": "passed", "value": trial.passed, "comment": trial.failure})
        metadata = trial_metadata(self._bench.heading, self.prepared.result, trial)
        if not recorder.emit("run.update", recorder.address.span_id, attrs={"metadata": metadata}):
            raise BacktrailError(f"The trials cannot be recorded in {recorder.settings.home}.")
        return trial

    def _read_run(self) -> Run:
        workspace, run_id = self._bench.workspace, self._recorder.address.run_id
        if _may_have_children():
            # All of them, or each trial would list the journals of every trial before it.
            workspace.fold()
            return workspace.get(run_id)
        # The journal is still locked, so no reader has removed it. Reading it spares a durable commit.
        journal = self._recorder.settings.home_path / "journal" / f"{run_id}.{MAIN}.jsonl"
        return workspace.build(list(read_events(journal.read_bytes().split(b"\n")[1:], [])))

    def _close(self) -> None:
        self._recorder.close()
        # A thread cannot be killed. While its run counts as open, its calls come to `direct` and are refused.
        if self._abandoned:
            self._recorder.ended = False
        else:
            self._recorder.directors.remove(self)


def fail_dead_trial(bench: Bench, prepared: Prepared, number: int, run_id: str) -> Trial:
    """Score the run of a trial that took its process with it."""
    run, miss = bench.workspace.get(run_id), Miss("It ended the whole process.", (), "crash")
    trial = Trial(run=run_id, number=number, passed=False, reason=miss.reason, cost_usd=run.cost_usd)
    trial.failure, trial.step = cause_of(run, [miss], bench.process.settings)
    trial.unpriced_steps = len(run.unpriced_steps)
    metadata = msgspec.to_builtins(trial_metadata(bench.heading, prepared.result, trial))
    bench.workspace.annotate(run_id, "score", {"name": "passed", "value": False, "comment": trial.failure})
    bench.workspace.annotate(run_id, "run.update", {"metadata": metadata})
    return trial


async def _ending_of(call: Callable[[], Any]) -> Ending:
    try:
        result = await started if inspect.isawaitable(started := call()) else started
        return Ending(streamed([item async for item in result]) if inspect.isasyncgen(result) else result)
    except BaseException as error:
        # A `SystemExit` that reached the loop would stop it for every trial.
        return Ending(error=error)


def _may_have_children() -> bool:
    """Child processes write journals of their own, which only the store puts together.

    `multiprocessing` imports one of these as it starts its first.
    """
    return "multiprocessing.popen_fork" in sys.modules or "multiprocessing.popen_spawn_win32" in sys.modules


def _misses_of_ending(attempt: Attempt, error: BaseException | None) -> list[Miss]:
    if isinstance(error, TrialTimeout):
        return [Miss(str(error), (), "timeout")]
    if error is not None:
        said = (failure.message,) if (failure := attempt.run.error) and failure.message else ()
        return [Miss(f"It raised {type(error).__name__}" + ": {}" * len(said), said, "crash")]
    if attempt.answer is None and any(note.type == "agent.stopped" for note in attempt.run.notes):
        return [Miss("The agent was stopped before it answered.", (), "loop")]
    return []

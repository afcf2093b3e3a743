"""Runs trials side by side, each within its time.

The workers are tasks or plain daemon threads: a pool could not replace one that hangs.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextvars import copy_context

from backtrail.evals.event_loop import in_thread
from backtrail.evals.model import Trial
from backtrail.evals.trial import Bench, Prepared, RunningTrial

_TICK_S = 0.02


class Crew:
    def __init__(self, bench: Bench, on_trial: Callable[[Prepared, Trial], None]) -> None:
        self._bench = bench
        self._on_trial = on_trial
        self._waiting: deque[tuple[Prepared, int]] = deque()
        self._running: set[RunningTrial] = set()
        self._unfinished = 0
        self._error: BaseException | None = None
        self._over = threading.Event()
        self._lock = threading.Lock()

    def run(self, trials: Iterable[tuple[Prepared, int]], jobs: int, timeout_s: float) -> None:
        """Each trial is a case and its number. A check's `BacktrailError`, or Ctrl-C, stops them all."""
        self._waiting.extend(trials)
        self._unfinished, workers, cpu_s = len(self._waiting), 1, time.process_time()
        self._add_worker()
        try:
            while self._unfinished and not self._over.wait(_TICK_S):
                with self._lock:
                    ages = {trial: trial.unanswered_s for trial in self._running}
                busy_s, cpu_s = time.process_time() - cpu_s, time.process_time()
                # Threads only slow an instant agent, so the rest start once it is seen to wait or be slow.
                if workers < jobs and (busy_s < _TICK_S / 4 or max(ages.values(), default=0) > _TICK_S / 2):
                    for _ in range(min(jobs - workers, len(self._waiting))):
                        self._add_worker()
                    workers = jobs
                self._time_out([trial for trial, age in ages.items() if age > timeout_s], timeout_s)
        finally:
            self._stop()
        if self._error:
            raise self._error

    def _add_worker(self) -> None:
        is_async = self._bench.subject.is_async
        worker = self._bench.loop.start(self._work_async()) if is_async else in_thread(self._work)
        worker.add_done_callback(self._stop_on_error)

    def _work(self) -> None:
        """A worker whose trial was given up has been replaced, and so ends."""
        # A context of its own keeps one trial's context variables from the next.
        while (running := self._next()) and (trial := copy_context().run(running.perform)):
            self._finish(running, trial)

    async def _work_async(self) -> None:
        while (running := self._next()) and (trial := await running.perform_async()):
            self._finish(running, trial)

    def _stop_on_error(self, worker: Future[None]) -> None:
        if not worker.cancelled() and (error := worker.exception()):
            self._error = self._error or error
            self._over.set()

    def _next(self) -> RunningTrial | None:
        with self._lock:
            if not self._waiting or self._over.is_set():
                return None
            self._running.add(running := RunningTrial(self._bench, *self._waiting.popleft()))
            return running

    def _finish(self, running: RunningTrial, trial: Trial) -> None:
        with self._lock:
            self._running.discard(running)
            if trial.failure == "timeout":
                self._leave_thread()
            self._on_trial(running.prepared, trial)
            self._unfinished -= 1
            if not self._unfinished:
                self._over.set()

    def _time_out(self, overdue: list[RunningTrial], timeout_s: float) -> None:
        if given_up := [running for running in overdue if running.give_up()]:
            for running in given_up:
                self._finish(running, running.time_out(timeout_s))
            self._bench.loop.leave_if_blocked()
            for _ in given_up:
                self._add_worker()

    def _stop(self) -> None:
        with self._lock:
            self._over.set()
            for running in self._running:
                self._leave_thread()
                if running.give_up():
                    running.interrupt()

    def _leave_thread(self) -> None:
        if self._bench.worker:
            self._bench.worker.left_threads = True

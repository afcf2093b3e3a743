"""Bounds how long a caller waits. A coroutine is cancelled; a thread cannot be, and is left to finish."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from backtrail.record.drivers import Args, Function, Kwargs

_MAX_IDLE_WORKERS = 8


class StepTimeout(TimeoutError):
    """An attempt took longer than its step's `timeout`."""

    # A slot, so that the thread is no part of the exception as it is recorded or pickled.
    __slots__ = ("_stops",)
    _stops: Callable[[float], bool] | None

    @classmethod
    def of(cls, name: str, timeout_s: float, stops: Callable[[float], bool] | None = None) -> "StepTimeout":
        """`stops` answers `has_stopped`, for an attempt that is still running."""
        error = cls(f"{name} took longer than {timeout_s:g} s")
        error._stops = stops
        return error

    def has_stopped(self, within_s: float = 0.0) -> bool:
        """Whether the attempt is over, and can have no more effects. Waits up to `within_s` for that."""
        stops = getattr(self, "_stops", None)
        return stops is None or stops(within_s)


def limit_coroutine(function: Function, name: str, timeout_s: float) -> Function:
    import asyncio

    @functools.wraps(function)
    async def limited(*args: Any, **kwargs: Any) -> Any:
        try:
            async with asyncio.timeout(timeout_s) as limit:
                return await function(*args, **kwargs)
        except TimeoutError:
            if not limit.expired():
                raise
        raise StepTimeout.of(name, timeout_s)

    return limited


def limit_function(function: Function, name: str, timeout_s: float) -> Function:
    @functools.wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        try:
            worker = _idle.pop()
        except IndexError:
            worker = _Worker()
        worker.jobs.put((contextvars.copy_context(), function, args, kwargs))
        outcome = None
        try:
            outcome = worker.outcomes.get(timeout=timeout_s)
        except Empty:
            raise StepTimeout.of(name, timeout_s, worker.stops) from None
        finally:
            if outcome and len(_idle) < _MAX_IDLE_WORKERS:
                _idle.append(worker)
            else:
                worker.jobs.put(None)
        result, error = outcome
        if error is not None:
            raise error
        return result

    return limited


class _Worker:
    """A daemon thread that runs one job at a time, until it is given `None`.

    Not a `ThreadPoolExecutor`: that joins its threads at exit, so one hung call would hang the program.
    """

    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[contextvars.Context, Function, Args, Kwargs] | None] = SimpleQueue()
        self.outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="backtrail-timeout", daemon=True)
        # From an empty context, so that the thread does not keep its first caller's run alive.
        contextvars.Context().run(self._thread.start)

    def stops(self, within_s: float) -> bool:
        self._thread.join(within_s)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """A method of its own, so that an idle thread holds on to no arguments and no result."""
        if (job := self.jobs.get()) is None:
            return False
        context, function, args, kwargs = job
        try:
            self.outcomes.put((context.run(function, *args, **kwargs), None))
        except BaseException as error:
            self.outcomes.put((None, error))
        return True


_idle: list[_Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)

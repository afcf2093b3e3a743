"""The event loop of an async agent. Trials share one, because a client made at import binds itself to it."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from backtrail.record.context import using

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Result = TypeVar("Result")

_PATIENCE_S = 1.0


class SharedLoop:
    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def start(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        """`work` runs in a copy of the caller's context."""
        import asyncio

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                in_thread(self._loop.run_forever)
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def leave_if_blocked(self) -> None:
        """After a timeout: an agent that blocks the loop for good must not take the later trials with it."""
        with self._lock:
            if self._loop:
                answered = threading.Event()
                self._loop.call_soon_threadsafe(answered.set)
                if not answered.wait(_PATIENCE_S):
                    self._loop = None


def in_thread(work: Callable[[], Result]) -> Future[Result]:
    """In a thread that belongs to no trial, and that the exit does not wait for."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    with using(None):
        threading.Thread(target=run, daemon=True).start()
    return future

"""The event loop of an async agent. Trials share one, because a client made at import binds itself to it."""

import inspect
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from backtrail.evals.subject import streamed
from backtrail.record.context import using

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_PATIENCE_S = 1.0


class SharedLoop:
    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def finish(self, started: Any) -> "Future[tuple[Any, BaseException | None]]":
        """See an awaitable or an async generator through, in the caller's context, to its result or error."""
        import asyncio

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                start_unscoped(self._loop.run_forever)
            return asyncio.run_coroutine_threadsafe(_outcome(started), self._loop)

    def leave_if_blocked(self) -> None:
        """After a timeout: an agent that blocks the loop for good must not take the later trials with it."""
        with self._lock:
            if self._loop:
                answered = threading.Event()
                self._loop.call_soon_threadsafe(answered.set)
                if not answered.wait(_PATIENCE_S):
                    self._loop = None


def start_unscoped(work: Any) -> None:
    """A thread that belongs to no trial, and that the exit does not wait for."""
    with using(None):
        threading.Thread(target=work, daemon=True).start()


async def _outcome(started: Any) -> tuple[Any, BaseException | None]:
    try:
        result = await started if inspect.isawaitable(started) else started
        return streamed([item async for item in result]) if inspect.isasyncgen(result) else result, None
    except BaseException as error:
        # A `SystemExit` that reached the loop would stop it for every trial.
        return None, error

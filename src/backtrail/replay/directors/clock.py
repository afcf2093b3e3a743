"""A chaos trial's clock: a sleep takes no time, and the clocks read as if it had."""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from backtrail.capture.imports import when_imported
from backtrail.capture.patching import Function, patch
from backtrail.record import recorder

_SETTLE_S = 0.002
"""Real time that other tasks get, to finish served calls before the clock leaps past their deadlines."""

# A heartbeat or an exporter that slept in no time would spin, and race the clock ahead.
_makes_calls = ContextVar("backtrail_makes_calls", default=False)


class VirtualClock:
    """Skips the sleeps of the main thread, and of threads and tasks that make calls."""

    def __init__(self) -> None:
        self._skipped_s = 0.0
        self._lock = threading.Lock()

    def install(self) -> None:
        for name in ("time", "monotonic", "perf_counter"):
            patch(time, name)(self._shifted)
        patch(recorder, "now")(self._shifted)
        patch(time, "sleep")(self._skipping)
        when_imported("asyncio", self._install_in_asyncio)

    def follow_caller(self) -> None:
        """From now on, skip the sleeps of this thread or task."""
        _makes_calls.set(True)

    def _advance_to(self, deadline: float) -> None:
        with self._lock:
            self._skipped_s += max(0.0, deadline - time.monotonic())

    def _shifted(self, read: Callable[[], float]) -> Function:
        return lambda: read() + self._skipped_s

    def _skipping(self, sleep: Function) -> Function:
        def skip(seconds: float) -> None:
            if seconds > _SETTLE_S and (
                _makes_calls.get() or threading.current_thread() is threading.main_thread()
            ):
                self._advance_to(time.monotonic() + seconds)
                seconds = 0
            sleep(seconds)

        return skip

    def _install_in_asyncio(self, asyncio: ModuleType) -> None:
        @patch(asyncio, "sleep")
        def _(sleep: Function) -> Function:
            async def skip(delay: float, result: Any = None) -> Any:
                if not (_SETTLE_S < delay < float("inf") and _makes_calls.get()):
                    return await sleep(delay, result)
                # The sleep keeps its real timer, so a timeout that falls due first still fires first.
                loop = asyncio.get_running_loop()
                leap = loop.call_later(_SETTLE_S, self._advance_to, time.monotonic() + delay)
                try:
                    return await sleep(delay, result)
                finally:
                    leap.cancel()

            return skip

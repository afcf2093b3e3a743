"""A circuit breaker, as a state machine that does no I/O and never waits."""

import threading
import time
from collections.abc import Callable
from typing import Any, Literal

from backtrail.policies.checks import Errors, check_amount, check_count, check_errors, is_among

Note = Callable[[str, dict[str, Any], dict[str, Any]], None]
"""Writes an event's type, labels and numbers on the step that caused it."""


class CircuitOpen(Exception):
    """The breaker turned the call away, and the function did not run."""


class Breaker:
    """Stop calling something that keeps failing.

    After `failures` failed attempts in a row the circuit opens, and calls raise `CircuitOpen` at once.
    After `open_s` one call is let through: its success closes the circuit, and its failure opens it
    again. Functions that are given the same breaker share one circuit.
    """

    def __init__(self, failures: int = 5, *, open_s: float = 30.0, on: Errors = Exception) -> None:
        check_count("Breaker's failures", failures)
        check_amount("Breaker's open_s", open_s)
        check_errors("Breaker's on", on)
        self.failures = failures
        self.open_s = open_s
        self.on = on
        self._in_a_row = 0
        self._open_until: float | None = None
        self._probing = False
        # A slow call that began before the circuit last opened says nothing of the service now.
        self._generation = 0
        # Reentrant, since a signal handler may call the same tool.
        self._lock = threading.RLock()

    @property
    def state(self) -> Literal["closed", "open", "half_open"]:
        if (open_until := self._open_until) is None:
            return "closed"
        return "open" if time.monotonic() < open_until else "half_open"

    def admit(self, name: str, note: Note) -> int:
        """A ticket to hand back with the attempt's outcome. Raises `CircuitOpen` if there is none."""
        ticket = self._generation
        if self._open_until is None:
            return ticket
        with self._lock:
            ticket, state = self._generation, self.state
            is_probe = state == "half_open" and not self._probing
            self._probing |= is_probe
        if is_probe:
            note("circuit.half_open", {"name": name}, {})
        elif state != "closed":
            note("circuit.rejected", {"name": name}, {})
            raise CircuitOpen(f"{name} was not called: its circuit is open after repeated failures")
        return ticket

    def succeeded(self, ticket: int, name: str, note: Note) -> None:
        if not self._in_a_row:
            return
        with self._lock:
            if ticket != self._generation:
                return
            was_probe, self._probing = self._probing, False
            self._in_a_row, self._open_until = 0, None
        if was_probe:
            note("circuit.closed", {"name": name}, {})

    def failed(self, ticket: int, name: str, note: Note, error: Exception | None, reason: str) -> None:
        """With no `error` the attempt was cancelled, which only frees its place as the probe."""
        counts = error is not None and is_among(error, self.on)
        with self._lock:
            if ticket != self._generation:
                return
            self._probing = False
            self._in_a_row += counts
            failures = self._in_a_row
            if not counts or failures < self.failures:
                return
            self._open_until = time.monotonic() + self.open_s
            self._generation += 1
        attrs = {"name": name, "reason": reason, "failures": failures}
        note("circuit.open", attrs, {"open_ms": self.open_s * 1000})

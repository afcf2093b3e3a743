"""Writes retries as attempts of one step, whether Backtrail's `Retry` or a retry library decided on them."""

from contextvars import ContextVar
from typing import Any

from backtrail.model.events import CALL_EVENTS
from backtrail.record.context import Scope
from backtrail.record.failures import http_status_of, status_of
from backtrail.record.seam import Call

about_to_repeat: ContextVar[Call | None] = ContextVar("backtrail_about_to_repeat", default=None)
"""The failed call that a retry library has said it will make again."""


def reason_for(error: BaseException) -> str:
    """A label that holds no content, and so needs no redaction."""
    if status := http_status_of(error):
        return f"HTTP {status}"
    if status_of(error) == "timeout":
        return "timeout"
    name = type(error).__name__
    return "circuit open" if name == "CircuitOpen" else name


def note_retry(scope: Scope, attempt: int, error: BaseException, wait_s: float, **labels: Any) -> None:
    attrs = {"attempt": attempt, "reason": reason_for(error), **labels}
    metrics = {"backoff_ms": round(wait_s * 1000, 3)}
    scope.recorder.emit("retry.scheduled", scope.step_id or scope.span_id, attrs=attrs, metrics=metrics)


def begin_unasked(call: Call) -> None:
    """Start an attempt that no director can decide, because it is already under way or over."""
    call.attempt += 1
    call.directive = None
    call.note(CALL_EVENTS[call.kind].start, {"name": call.name, "attempt": call.attempt, "unasked": True})


def repeated(failed: Call, scope: Scope, name: str, payload: bytes) -> Call | None:
    """`failed`, if the call that is now being made is its next attempt."""
    name = scope.recorder.content.redactor.label(name)
    if (failed.name, failed.payload, failed.parent.span_id) != (name, payload, scope.span_id):
        return None
    about_to_repeat.set(None)
    return failed

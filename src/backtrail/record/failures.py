"""Exceptions as events."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from backtrail import values

if TYPE_CHECKING:
    from backtrail.record.content import Content

PAUSES: set[str] = set()
"""Names of the exception classes with which frameworks pause a run. Integrations add theirs."""


def status_of(error: BaseException) -> str:
    names = {cls.__name__ for cls in type(error).__mro__}
    if names & {"CancelledError", "GeneratorExit", "KeyboardInterrupt"} or names & PAUSES:
        return "cancelled"
    # HTTP clients and SDKs each have a timeout class of their own, unrelated to `TimeoutError`.
    return "timeout" if any("Timeout" in name for name in names) else "error"


def is_pause(error: BaseException) -> bool:
    return any(cls.__name__ in PAUSES for cls in type(error).__mro__)


def http_status_of(error: BaseException) -> int | None:
    """The status code that an HTTP client's or an SDK's exception carries."""
    for holder in (error, attribute_of(error, "response")):
        for name in ("status_code", "status", "code"):
            if isinstance(code := attribute_of(holder, name), int) and 400 <= code < 600:
                return int(code)
    return None


def attribute_of(holder: object, name: str) -> Any:
    """`None` if it is missing or, as a property or a `__getattr__` may, raises."""
    with suppress(Exception):
        return getattr(holder, name, None)
    return None


def describe(
    error: BaseException, content: "Content", items: list[Any] | None = None
) -> tuple[dict[str, Any], Raw]:
    """The labels and the body of the event that reports `error`."""
    attrs: dict[str, Any] = {"status": status_of(error), "error_type": type(error).__name__}
    if is_pause(error):
        attrs["paused"] = True
    if http_status := http_status_of(error):
        attrs["http_status"] = http_status
    body: dict[str, Any] = {"message": _message(error), "traceback": _traceback(error), "exception": error}
    if items is not None:
        body["items"] = items
    # A message or a source line may quote a password with nothing around it to say so.
    redactor = content.redactor
    return attrs, content.keep(redactor.without_echoes(redactor.json(values.dump(body))))


def uncaught() -> BaseException | None:
    """At exit, the exception that ended the program."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _traceback(error: BaseException) -> str:
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("backtrail.record."):
        frames = frames.tb_next
    try:
        return "".join(traceback.format_exception(type(error), error, frames))
    except Exception:
        # It reads attributes of the exception, whose own code may raise.
        return "".join(traceback.format_tb(frames))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its message cannot be read>"

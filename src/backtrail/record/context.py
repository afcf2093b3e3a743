"""Where in which run the current code is."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

import msgspec

from backtrail.model.events import CallKind

if TYPE_CHECKING:
    from backtrail.record.recorder import Recorder
    from backtrail.record.seam import Meter


class Scope(msgspec.Struct):
    recorder: "Recorder"
    span_id: str
    within: CallKind | None = None
    """The kind of the innermost step around this code. Replay skips whatever a step contains."""
    dispatcher: str | None = None
    """The hooked framework that runs the tools that models ask for here."""
    transporting: bool = False
    """This is the transport of a recorded HTTP call: a client below it makes the same call."""
    meters: "tuple[Meter, ...]" = ()
    """The budgets of the agent calls around this code."""
    path: tuple[str, ...] = ()
    """The names of the spans around this code, outermost first."""
    step_id: str | None = None
    """The id of the innermost step around this code."""


scope_var: ContextVar[Scope | Literal[False] | None] = ContextVar("backtrail_scope", default=None)
"""`None` outside any run, and `False` where recording is suspended."""

default_meters: "tuple[Meter, ...]" = ()
"""The budgets of calls outside any agent."""

fallback: Callable[[], Scope | None] = lambda: None  # noqa: E731
"""Gives the scope of calls outside any run. Replaced when the process starts recording."""


def enclosing_scope() -> Scope | None:
    """The scope of the open run that this code is inside."""
    scope = scope_var.get()
    return scope if scope and not scope.recorder.ended else None


def current_scope() -> Scope | None:
    """The scope that a call made now belongs to, or `None` if it is not to be recorded."""
    scope = scope_var.get()
    if scope is False:
        return None
    return fallback() if scope is None or scope.recorder.ended else scope


class using:
    """Run a block in `scope`. With `False`, nothing in the block is recorded.

    Not a `contextmanager`, which assigns to an exception that passes through, and so breaks a frozen one.
    """

    __slots__ = ("_previous", "_scope")

    def __init__(self, scope: Scope | Literal[False] | None) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._previous = scope_var.get()
        scope_var.set(self._scope)

    def __exit__(self, *_error: object) -> None:
        # Not `reset`: a generator may be finished in another context than it began in.
        scope_var.set(self._previous)

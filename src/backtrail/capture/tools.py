"""A framework's tool call as a step."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec

from backtrail import values
from backtrail.capture.tripwire import implementation_label
from backtrail.record.callsite import innermost
from backtrail.record.context import Scope
from backtrail.record.drivers import drive, drive_async
from backtrail.record.seam import Call, Directive

Changes = dict[str, Any]
"""The arguments that a fork has changed: nearly always none."""

_NOTHING: dict[str, Any] = {}
_running: ContextVar["ToolStep | None"] = ContextVar("backtrail_running_tool", default=None)


class ToolStep(Call):
    """Recorded at the level of the tool's own result, so that a plain value can stand in for that."""

    def __init__(
        self,
        scope: Scope,
        name: str,
        arguments: Any,
        call_id: str | None = None,
        *,
        function: object = None,
        fit: Callable[[Any], Any] | None = None,
    ) -> None:
        """`function` is the tool's own, if it has one.

        `fit` makes a value from a fork or a fault into one that the framework takes from a tool.
        """
        payload = values.dump(arguments if isinstance(arguments, dict) else {"input": arguments})
        super().__init__(scope, "tool", name, payload, {"call_id": call_id} if call_id else {})
        self.runs(function)
        self._fit = fit
        self._changes: Changes = {}
        self.failure: str | None = None
        """Set to an error's type, it makes a failed step of one that returns."""

    def runs(self, function: object) -> None:
        """Name the tool's own function, which the step points at and which a replay watches for."""
        self.function = innermost(function)
        if self.function:
            label = implementation_label(self.function.__code__)
            self.attrs["implementation"] = self.recorder.content.redactor.label(label)

    def run(self, perform: Callable[[Changes], Any]) -> Any:
        with self._as_running():
            return drive(self, lambda: perform(self._changes), (), {})

    async def run_async(self, perform: Callable[[Changes], Awaitable[Any]]) -> Any:
        with self._as_running():
            return await drive_async(self, lambda: perform(self._changes), (), {})

    @contextmanager
    def failing_if_refused(self) -> Iterator[None]:
        """Around a framework's check of the arguments: a call that it turns down is a failed step."""
        try:
            yield
        except Exception as error:
            if not self.attempt:
                self.begin()
                self.fail(error)
            raise

    def begin(self) -> Directive | None:
        if (directive := super().begin()) is None:
            return None
        self._changes = directive.input or {}
        instead, alter, fit = directive.instead, directive.alter, self._fit
        if fit and directive.labels.keys() != {"served_from"}:
            instead = instead and partial(_then, fit, instead)
            alter = alter and partial(_then, fit, alter)
        return msgspec.structs.replace(directive, input=None, instead=instead, alter=alter)

    def end(self, result: Any, attrs: dict[str, Any] = _NOTHING) -> None:
        failed = {"status": "error", "error_type": self.failure, "body": "value"} if self.failure else {}
        super().end(result, attrs | failed)

    @contextmanager
    def _as_running(self) -> Iterator[None]:
        outer = _running.get()
        _running.set(self)
        try:
            yield
        finally:
            _running.set(outer)


def _then(second: Callable[[Any], Any], first: Callable[..., Any], *args: Any) -> Any:
    return second(first(*args))


def running_step(scope: Scope) -> ToolStep | None:
    """The framework's step that the code in `scope` is directly inside."""
    step = _running.get()
    return step if step is not None and step.scope.span_id == scope.span_id else None


def left_to_decorator(scope: Scope, name: str, *functions: object) -> bool:
    """Whether `@backtrail.tool` makes the step, with its own name, policies and `live` mark."""
    if decorated := any(hasattr(function, "__backtrail_step__") for function in functions):
        # If no step follows, the framework refused the arguments, and nothing ran.
        note_bodiless(scope, name)
    return decorated


def note_bodiless(scope: Scope, *names: str) -> None:
    """Say that the framework answers calls to `names` itself: none hides a tool that replay would run."""
    for name in names:
        scope.recorder.note("tool.bodiless", {"name": scope.recorder.content.redactor.label(name)})

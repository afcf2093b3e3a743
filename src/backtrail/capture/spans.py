"""A framework's agents, nodes, handoffs and guardrails as spans, and its pauses."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from backtrail import values
from backtrail.record.context import Scope
from backtrail.record.drivers import drive, drive_async
from backtrail.record.recorder import Recorder
from backtrail.record.spans import Span

_NOTHING: dict[str, Any] = {}
_paused: WeakSet[Recorder] = WeakSet()


def note_paused(scope: Scope, paused: bool) -> None:
    """Frameworks return normally when they wait for a person, and the same run may resume them."""
    recorder = scope.recorder
    if paused or recorder in _paused:
        recorder.note("run.update", {"paused": paused})
        (_paused.add if paused else _paused.discard)(recorder)


class FrameworkSpan(Span):
    """A span whose output is what `read` finds in the framework's result object."""

    def __init__(
        self,
        parent: Scope,
        name: str,
        kind: str,
        *,
        input: Any = None,
        read: Callable[[Any], Any] = lambda result: None,
        dispatcher: str | None = None,
    ) -> None:
        super().__init__(parent, name, kind, payload=None if input is None else values.dump(input))
        # Never inherited: the user's own loop, in a node or a guardrail, runs its tools itself.
        self.scope.dispatcher = dispatcher
        self._read = read

    def end(self, result: Any = None, attrs: dict[str, Any] = _NOTHING) -> None:
        try:
            output = self._read(result)
        except Exception as error:
            self.scope.recorder.swallow(error)
            output = None
        super().end(output)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        super().fail(error)

    def around(self, function: Callable[[], Any]) -> Callable[[], Any]:
        return partial(drive, self, function, (), {})

    def around_async(self, function: Callable[[], Awaitable[Any]]) -> Callable[[], Awaitable[Any]]:
        return partial(drive_async, self, function, (), {})

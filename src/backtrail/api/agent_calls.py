"""The recording of one `Agent.run`, kept apart so that the loop reads as a loop."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from backtrail.api import structure
from backtrail.policies.unrecorded import MemoryRecorder
from backtrail.record import process
from backtrail.record.context import Scope, enclosing_scope, using
from backtrail.record.drivers import Function
from backtrail.record.recorder import Recorder
from backtrail.record.runs import end_run

if TYPE_CHECKING:
    from backtrail.api.tool_loop import Agent
    from backtrail.model.run import Run

F = TypeVar("F", bound=Function)
StopReason = Literal["loop", "turn_limit"]


class AgentResult:
    def __init__(self, answer: str | None, stopped: StopReason | None, recorder: Recorder) -> None:
        self.answer = answer
        """`None` if the agent was stopped."""
        self.stopped = stopped
        self._recorder = recorder

    @cached_property
    def run(self) -> "Run":
        """Read on first use. If the agent is part of a larger run, this is that run so far."""
        from backtrail.workspace import Workspace

        recorder = self._recorder
        with Workspace(recorder.settings) as workspace:
            if isinstance(recorder, MemoryRecorder):
                return workspace.build(recorder.events)
            return workspace.get(recorder.address.run_id)

    def __iter__(self) -> Iterator[Any]:
        yield self.answer
        yield self.run

    def __repr__(self) -> str:
        return f"AgentResult(answer={self.answer!r}, stopped={self.stopped!r})"


class AgentCall:
    """A `with` block around one call. It reports the run to `on_finish`, however the call ends."""

    def __init__(self, agent: "Agent", namespace: dict[str, Any], method: str) -> None:
        self._agent = agent
        self._namespace = namespace
        self._method = method
        self._scope: Scope | None = None
        self._stopped: StopReason | None = None
        self._result: AgentResult | None = None
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if process.active is None and enclosing_scope() is None:
            recorder = MemoryRecorder(keep=True)
            recorder.note("run.start", {"name": self._agent.name})
            self._exits.push(lambda _type, error, _traceback: end_run(recorder, error))
            self._exits.enter_context(using(recorder.scope))
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)
        if self._agent.on_finish and self._scope:
            self._agent.on_finish((self._result or self.result(None)).run)

    def recorded(self, work: F) -> F:
        """`work` as an agent, which a replay finds through the global variable that holds the `Agent`."""
        if variable := next(
            (name for name, value in list(self._namespace.items()) if value is self._agent), None
        ):
            work.__module__, work.__qualname__ = self._namespace["__name__"], f"{variable}.{self._method}"
        return structure.agent(work, name=self._agent.name, budget=self._agent.budget)

    def begin(self) -> None:
        self._scope = enclosing_scope()
        if self._scope:
            # Says that every tool which runs here is watched, so none need be inferred.
            self._scope.dispatcher = "backtrail"

    def stop(self, reason: StopReason) -> None:
        self._stopped = reason
        if self._scope:
            self._scope.recorder.emit("agent.stopped", self._scope.span_id, attrs={"reason": reason})

    def result(self, answer: str | None) -> AgentResult:
        recorder = self._scope.recorder if self._scope else MemoryRecorder(keep=True)
        self._result = AgentResult(answer, self._stopped, recorder)
        return self._result

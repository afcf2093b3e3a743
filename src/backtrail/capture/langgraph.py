"""LangGraph: graphs and their nodes as spans, and interrupts as pauses. Its tools are LangChain's."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.langchain import some_tool_has_its_own_entry
from backtrail.capture.spans import FrameworkSpan, note_paused
from backtrail.capture.tools import note_bodiless
from backtrail.record import drivers, failures
from backtrail.record.context import Scope

_PREBUILT = ("langchain.agents.", "langgraph.prebuilt.")
_DECORATORS = "langchain.agents.middleware.types"
"""Where the wrappers of the program's own middleware functions come from."""

_invoked: set[str] = set()
"""The open spans of `invoke`, which itself calls `stream`."""


class _Node(FrameworkSpan):
    def __init__(self, scope: Scope, task: Any) -> None:
        self._prebuilt = _is_prebuilt(task.proc)
        dispatcher = "langgraph" if self._prebuilt and not some_tool_has_its_own_entry() else None
        super().__init__(scope, task.name, "node", read=self._read_update, dispatcher=dispatcher)
        self._writes = task.writes

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        if type(error).__name__ == "ParentCommand":
            # How a subgraph hands control to its parent.
            self.end()
        else:
            super().fail(error)

    def _read_update(self, _result: Any) -> Any:
        update = {
            channel: value for channel, value in self._writes if not channel.startswith(("branch:", "__"))
        }
        if self._prebuilt and isinstance(messages := update.get("messages"), list):
            # LangChain itself answers structured output, and calls that a reviewer rejected.
            answers = (message for message in messages if getattr(message, "type", None) == "tool")
            note_bodiless(self.scope, *filter(None, (message.name for message in answers)))
        return _brief(update) or None


def install(pregel: ModuleType) -> None:
    failures.PAUSES.update(("GraphInterrupt", "GraphDrained"))
    hook(pregel.Pregel, "invoke")(partial(_invoke, False))
    hook(pregel.Pregel, "ainvoke")(partial(_invoke, True))
    hook(pregel.Pregel, "stream")(partial(_stream, drivers.drive_generator))
    hook(pregel.Pregel, "astream")(partial(_stream, drivers.drive_async_generator))
    hook(pregel._runner, "run_with_retry")(partial(_node, False))
    hook(pregel._runner, "arun_with_retry")(partial(_node, True))
    hook(pregel._loop.PregelLoop, "_suppress_interrupt")(_leave_loop)


class _Invocation(FrameworkSpan):
    def begin(self) -> None:
        _invoked.add(self.scope.span_id)
        super().begin()

    def end(self, *outcome: Any) -> None:
        _invoked.discard(self.scope.span_id)
        super().end(*outcome)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        _invoked.discard(self.scope.span_id)
        super().fail(error)


def _invoke(
    is_async: bool, scope: Scope, original: Original, graph: Any, input: Any, *_: Any, **__: Any
) -> Proceed:
    span = _Invocation(scope, graph.name, "agent", input=_gist(input), read=_gist)
    return span.around_async(original) if is_async else span.around(original)


def _stream(
    drive: drivers.Function, scope: Scope, original: Original, graph: Any, input: Any, *_: Any, **__: Any
) -> Proceed | None:
    if scope.span_id in _invoked:
        return None
    return partial(drive, FrameworkSpan(scope, graph.name, "agent", input=_gist(input)), original, (), {})


def _node(is_async: bool, scope: Scope, original: Original, task: Any, *_: Any, **__: Any) -> Proceed | None:
    if task.name == "__start__":
        return None
    span = _Node(scope, task)
    return span.around_async(original) if is_async else span.around(original)


def _leave_loop(scope: Scope, original: Original, loop: Any, _type: Any, error: Any, _traceback: Any) -> None:
    if not loop.is_nested:
        note_paused(scope, error is not None and failures.is_pause(error))


def _is_prebuilt(node: Any) -> bool:
    """Whether LangChain wrote the node, so that it leaves the model's calls to a node of tools."""
    runnable = getattr(node, "steps", [node])[0]
    tool_node = getattr(sys.modules.get("langgraph.prebuilt"), "ToolNode", ())
    function = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
    module = str(getattr(function, "__module__", ""))
    return not isinstance(runnable, tool_node) and module.startswith(_PREBUILT) and module != _DECORATORS


def _gist(state: Any) -> Any:
    """What a graph was asked or answered: of a conversation, its last words."""
    state = getattr(state, "value", state) if type(state).__name__ == "GraphOutput" else state
    if not isinstance(state, dict):
        return None if isinstance(state, list) else state
    if "__interrupt__" in state:
        return None
    brief = _brief(state)
    if brief.get("structured_response") is not None:
        return brief["structured_response"]
    return brief["messages"] if brief.keys() == {"messages"} else brief


def _brief(state: dict[str, Any]) -> dict[str, Any]:
    """A state with only the last of each list of messages. The steps hold the rest, and their ids vary."""
    return {key: _last_words(value, key == "messages") for key, value in state.items()}


def _last_words(value: Any, is_conversation: bool) -> Any:
    last = value[-1] if isinstance(value, list) and value else value
    if type(last).__module__.startswith("langchain_core.messages"):
        return str(last.text)
    match last:
        case {"content": content} | (str(), content) if is_conversation:
            return content
    return value

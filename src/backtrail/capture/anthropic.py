"""The tools that Anthropic's tool runner, or the runner of an agent's session, runs, as steps."""

from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.hooks import Original, Overlay, Proceed, hook
from backtrail.capture.tools import ToolStep, left_to_decorator
from backtrail.jsontext import as_text
from backtrail.record.context import Scope


def install(module: ModuleType) -> None:
    if module.__name__.endswith("_session_runner"):
        hook(module, "run_runnable_tool")(_session_tool)
        return
    hook(module.BaseSyncToolRunner, "_run_tool")(partial(_tool, False))
    hook(module.BaseAsyncToolRunner, "_run_tool")(partial(_tool, True))


def _tool(
    is_async: bool, scope: Scope, original: Original, runner: Any, tool: Any, tool_use: Any
) -> Proceed | None:
    if (step := _step(scope, tool, tool_use.name, tool_use.input, tool_use.id)) is None:
        return None
    run = step.run_async if is_async else step.run

    def call(input: dict[str, Any], *rest: Any, **options: Any) -> Any:
        return run(lambda changes: tool.call(input | changes if changes else input, *rest, **options))

    return partial(original.func, runner, Overlay(tool, call=call), tool_use)


def _session_tool(scope: Scope, original: Original, tool: Any, input: Any, **options: Any) -> Proceed | None:
    if (step := _step(scope, tool, tool.name, input)) is None:
        return None
    return partial(step.run_async, lambda changes: original.func(tool, input | changes, **options))


def _step(scope: Scope, tool: Any, name: str, input: Any, call_id: str | None = None) -> ToolStep | None:
    function = getattr(tool, "func", None)
    if left_to_decorator(scope, name, function, tool.call):
        return None
    return ToolStep(scope, name, input, call_id, function=function or tool.call, fit=_as_content)


def _as_content(result: Any) -> Any:
    """The runner takes text or content blocks from a tool, and nothing else."""
    blocks = isinstance(result, list) and all(isinstance(block, dict) and "type" in block for block in result)
    return result if blocks or result is None else as_text(result)

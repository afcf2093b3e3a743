"""LangChain's tools, as steps.

`run` knows the model's arguments and the call's id. The step itself is the `_run` or `_arun` below it, so
that LangChain's callbacks and error handling work on a served result as on a real one.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.tools import Changes, ToolStep, left_to_decorator
from backtrail.record.context import Scope


class _Asked(NamedTuple):
    tool: Any
    step: ToolStep


_asked: ContextVar[_Asked | None] = ContextVar("backtrail_langchain_tool", default=None)


def install(module: ModuleType) -> None:
    base = module.BaseTool
    hook(base, "run")(partial(_run, base, False))
    hook(base, "arun")(partial(_run, base, True))
    hook(base, "_to_args_and_kwargs")(_parse_arguments)


def some_tool_has_its_own_entry() -> bool:
    """Whether a class of the program's overrides the way into a tool, and so may pass the hooks by."""
    module = sys.modules.get("langchain_core.tools.base")
    classes = [module.BaseTool] if module else []
    for tool_class in classes:
        classes += tool_class.__subclasses__()
    return any(map(_has_own_entry, classes))


@cache
def _has_own_entry(tool_class: type) -> bool:
    entries = (getattr(tool_class, name) for name in ("invoke", "ainvoke", "run", "arun"))
    return not all(str(getattr(entry, "__module__", "")).startswith("langchain_core.") for entry in entries)


def _run(
    base: type,
    is_async: bool,
    scope: Scope,
    original: Original,
    tool: Any,
    tool_input: Any,
    *_: Any,
    **options: Any,
) -> Proceed:
    tool_class: type = type(tool)
    _hook_bodies(base, tool_class)
    arguments = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    fit = _with_artifact if tool.response_format == "content_and_artifact" else None
    own = _function_of(tool, is_async) or tool._run
    asked = _Asked(
        tool, ToolStep(scope, tool.name, arguments, options.get("tool_call_id"), function=own, fit=fit)
    )

    def run() -> Any:
        with _asking(asked):
            return original()

    async def run_async() -> Any:
        with _asking(asked):
            return await original()

    return run_async if is_async else run


def _parse_arguments(scope: Scope, original: Original, tool: Any, *_: Any, **__: Any) -> Proceed | None:
    step = _waiting_step(tool)
    return step.failing_if_refused()(original) if step else None


@cache
def _hook_bodies(base: type, tool_class: type) -> None:
    for name, is_async in (("_run", False), ("_arun", True)):
        # The base class's `_arun` only sends `_run` to a thread, and LangChain tests for it by identity.
        body = inspect.getattr_static(tool_class, name)
        if inspect.isfunction(body) and body is not getattr(base, name):
            hook(tool_class, name)(partial(_body, is_async))


def _body(
    is_async: bool, scope: Scope, original: Original, tool: Any, /, *args: Any, **kwargs: Any
) -> Proceed | None:
    step = _waiting_step(tool)
    function = _function_of(tool, is_async)
    if step is None or left_to_decorator(scope, tool.name, original.func, function):
        return None
    step.runs(function or original.func)

    def perform(changes: Changes) -> Any:
        if args and "input" in changes:
            return original.func(tool, changes["input"], **kwargs)
        return original(**changes)

    return partial(step.run_async if is_async else step.run, perform)


def _function_of(tool: Any, is_async: bool) -> Any:
    """The function that a tool was made from. A subclass has methods instead."""
    return (is_async and getattr(tool, "coroutine", None)) or getattr(tool, "func", None)


def _waiting_step(tool: Any) -> ToolStep | None:
    asked = _asked.get()
    return asked.step if asked and asked.tool is tool and not asked.step.attempt else None


@contextmanager
def _asking(asked: _Asked) -> Iterator[None]:
    token = _asked.set(asked)
    try:
        yield
    finally:
        _asked.reset(token)


def _with_artifact(result: Any) -> Any:
    return result if isinstance(result, tuple) else (result, None)

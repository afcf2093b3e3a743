"""smolagents: tools as steps, whether the model names them or calls them from code, and agents as spans."""

import inspect
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

from backtrail.capture import unfit
from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.spans import FrameworkSpan
from backtrail.capture.tools import ToolStep, left_to_decorator, note_bodiless
from backtrail.record.context import Scope
from backtrail.record.drivers import drive_generator

_FINAL_ANSWER = "final_answer"
_REMOTE = "A smolagents CodeAgent ran its code in a remote executor, where its tools cannot be held back."

_entered: ContextVar[list[Any] | None] = ContextVar("backtrail_smolagents_tools", default=None)
"""The tools that have reached the hook, inside a subclass's own `__call__`."""


def install(smolagents: ModuleType) -> None:
    for tool_class in (smolagents.Tool, smolagents.tools.PipelineTool):
        hook(tool_class, "__call__")(partial(_tool, smolagents.agent_types))
    hook(smolagents.agents, "validate_tool_arguments")(_validation)
    hook(smolagents.MultiStepAgent, "_run_stream")(_agent)
    hook(smolagents.remote_executors.RemotePythonExecutor, "__init__")(_remote_executor)


def _tool(
    agent_types: ModuleType,
    scope: Scope,
    original: Original,
    tool: Any,
    /,
    *args: Any,
    sanitize_inputs_outputs: bool = False,
    **kwargs: Any,
) -> Proceed | None:
    if (entered := _entered.get()) is not None:
        entered.append(tool)
    if tool.name == _FINAL_ANSWER or left_to_decorator(scope, tool.name, tool.forward):
        return None
    unwrap_inputs, wrap_output = agent_types.handle_agent_input_types, agent_types.handle_agent_output_types
    if sanitize_inputs_outputs:
        args, kwargs = unwrap_inputs(*args, **kwargs)
    named = _by_name(tool, args, kwargs)
    step, output_type = ToolStep(scope, tool.name, named, function=tool.forward), tool.output_type

    def call() -> Any:
        # The result is recorded before smolagents wraps it in a type of its own.
        result = step.run(
            lambda changes: (
                original.func(tool, **named | changes) if changes else original.func(tool, *args, **kwargs)
            )
        )
        return wrap_output(result, output_type) if sanitize_inputs_outputs else result

    return call


@cache
def _watch_own_call(tool_class: type) -> None:
    call = inspect.getattr_static(tool_class, "__call__")
    if inspect.isfunction(call) and not call.__module__.startswith("smolagents."):
        hook(tool_class, "__call__")(_own_call)


def _own_call(scope: Scope, original: Original, tool: Any, /, *_: Any, **__: Any) -> Proceed | None:
    """A `CodeAgent`'s calls are not in the model's traffic, so one that skips the hook leaves no trace."""
    if scope.within or hasattr(original.func, "__backtrail_step__") or _entered.get() is not None:
        return None
    reason = f"The tool {tool.name} has a __call__ of its own. Put @backtrail.tool on that, and record again."

    def call() -> Any:
        entered: list[Any] = []
        token = _entered.set(entered)
        try:
            return original()
        finally:
            _entered.reset(token)
            if not any(other is tool for other in entered):
                unfit.mark_run(scope.recorder, reason)

    return call


def _validation(scope: Scope, original: Original, tool: Any, arguments: Any) -> Proceed:
    step = ToolStep(scope, tool.name, arguments, function=getattr(tool, "forward", None))
    return step.failing_if_refused()(original)


def _agent(scope: Scope, original: Original, agent: Any, task: str, *_: Any, **__: Any) -> Proceed:
    note_bodiless(scope, _FINAL_ANSWER, *agent.managed_agents)
    for tool in agent.tools.values() if hasattr(agent, "python_executor") else ():
        tool_class: type = type(tool)
        _watch_own_call(tool_class)
    span = FrameworkSpan(scope, agent.name or type(agent).__name__, "agent", input=task, read=_answer)
    return partial(drive_generator, span, original, (), {})


def _remote_executor(scope: Scope, *_: Any, **__: Any) -> None:
    unfit.mark_run(scope.recorder, _REMOTE)


def _by_name(tool: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if len(args) == 1 and not kwargs and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        return args[0]
    return dict(zip(tool.inputs, args, strict=False)) | kwargs


def _answer(steps: list[Any]) -> Any:
    if not steps or type(steps[-1]).__name__ != "FinalAnswerStep":
        return None
    answer = steps[-1].output
    return str(answer) if isinstance(answer, str) else answer

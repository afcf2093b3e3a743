"""Pydantic AI: tools of any toolset as steps, and each run of an agent as a span."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture import unfit
from backtrail.capture.hooks import Original, Overlay, Proceed, altered, hook
from backtrail.capture.spans import FrameworkSpan, note_paused
from backtrail.capture.tools import ToolStep, left_to_decorator, note_bodiless
from backtrail.providers.parts import read_arguments
from backtrail.record import failures
from backtrail.record.context import Scope, using


def install(pydantic_ai: ModuleType) -> None:
    failures.PAUSES.update(("ApprovalRequired", "CallDeferred"))
    manager = pydantic_ai.tool_manager.ToolManager
    hook(manager, "_raw_execute")(_tool)
    hook(manager, "_execute_tool_call_impl")(_invalid_call)
    hook(manager, "validate_output_tool_call")(_output_tool)
    hook(manager, "for_run_step")(_listing)
    hook(pydantic_ai._output.ObjectOutputProcessor, "call")(_output_function)
    hook(pydantic_ai._output, "execute_choice_action")(_chosen_action)
    # Below `Agent.iter`, which names an agent after a variable in its caller's frame.
    hook(pydantic_ai.agent._PreparedAgentRun, "open")(partial(_agent, pydantic_ai.DeferredToolRequests))


def _tool(scope: Scope, original: Original, manager: Any, validated: Any, **options: Any) -> Proceed | None:
    call, tool, toolset = validated.call, validated.tool, manager.toolset
    if left_to_decorator(scope, call.tool_name, function := _function_of(tool)):
        return None
    if type(_source_of(tool).toolset).__module__.startswith("pydantic_ai.toolsets._"):
        # Searching for tools and loading capabilities change the agent itself, so they run in replay too.
        note_bodiless(scope, call.tool_name)
        return None
    step = ToolStep(scope, call.tool_name, validated.validated_args, call.tool_call_id, function=function)

    async def call_tool(name: str, arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        return await step.run_async(
            lambda changes: toolset.call_tool(name, arguments | changes, *rest, **more)
        )

    stepped = altered(manager, toolset=Overlay(toolset, call_tool=call_tool))
    return partial(original.func, stepped, validated, **options)


def _invalid_call(scope: Scope, original: Original, manager: Any, validated: Any, **_: Any) -> Proceed | None:
    if validated.args_valid or validated.tool is None:
        return None
    call = validated.call
    step = ToolStep(
        scope,
        call.tool_name,
        read_arguments(call.args),
        call.tool_call_id,
        function=_function_of(validated.tool),
    )

    async def refuse() -> Any:
        with step.failing_if_refused():
            return await original()

    return refuse


def _output_tool(scope: Scope, original: Original, manager: Any, call: Any, **_: Any) -> None:
    note_bodiless(scope, call.tool_name)


def _output_function(
    scope: Scope, original: Original, processor: Any, output: Any, *, run_context: Any, **options: Any
) -> Proceed | None:
    """A function that ends the run is a tool too: the model picks it, and gives its arguments."""
    schema = processor._function_schema
    # How often it is called on a stream's partial output depends on timing, which no replay repeats.
    if schema is None or run_context.partial_output:
        return None
    if left_to_decorator(scope, name := schema.function.__name__, schema.function):
        return None
    call_id = run_context.tool_call_id

    async def call(arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        step = ToolStep(scope, name, arguments, call_id, function=schema.function)
        return await step.run_async(lambda changes: schema.call(arguments | changes, *rest, **more))

    stepped = altered(processor, _function_schema=Overlay(schema, call=call))
    return partial(original.func, stepped, output, run_context=run_context, **options)


def _chosen_action(scope: Scope, original: Original, action: Any) -> Proceed | None:
    if left_to_decorator(scope, name := getattr(action, "__name__", "action"), action):
        return None
    return partial(ToolStep(scope, name, {}, function=action).run_async, lambda _changes: original())


def _listing(scope: Scope, original: Original, *_: Any, **__: Any) -> Proceed:
    """An agent with an external tool, which the program runs itself, is watched like a hand-written loop."""

    async def list_tools() -> Any:
        manager = await original()
        try:
            if any(tool.tool_def.kind == "external" for tool in manager.tools.values()):
                scope.dispatcher = None
        except Exception as error:
            unfit.mark_run(scope.recorder, unfit.misfit("pydantic_ai", error))
        return manager

    return list_tools


def _agent(deferred_class: type[Any], scope: Scope, original: Original, prepared: Any) -> Proceed:
    def conclude(run: Any) -> Any:
        output = run.result and run.result.output
        waiting = isinstance(output, deferred_class)
        # External calls are no pause: the program may go straight on to run them.
        note_paused(scope, waiting and not (output.calls and span.scope.dispatcher is None))
        if waiting:
            # A call that waits for approval has not run. One that is deferred runs where no hook sees it.
            note_bodiless(scope, *(call.tool_name for call in output.approvals))
        return None if waiting else output

    prompt = prepared.user_prompt_node.user_prompt
    asked = prompt if isinstance(prompt, str) else None
    span = FrameworkSpan(
        scope, prepared.agent_name, "agent", input=asked, read=conclude, dispatcher="pydantic-ai"
    )

    @asynccontextmanager
    async def spanned() -> AsyncIterator[Any]:
        span.begin()
        try:
            with using(span.scope):
                async with original() as run:
                    yield run
        except BaseException as error:
            span.fail(error)
            raise
        span.end(run)

    return spanned


def _source_of(tool: Any) -> Any:
    """A tool as its own toolset gave it, before toolsets were combined."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return tool


def _function_of(tool: Any) -> Any:
    schema = getattr(getattr(_source_of(tool), "call_func", None), "__self__", None)
    return getattr(schema, "function", None)

"""The OpenAI Agents SDK: function tools as steps; agents, handoffs and guardrails as spans."""

import functools
import sys
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from backtrail.capture.hooks import Original, Proceed, altered, hook
from backtrail.capture.spans import FrameworkSpan, note_paused
from backtrail.capture.tools import Changes, ToolStep, left_to_decorator, note_bodiless
from backtrail.jsontext import as_text
from backtrail.providers.parts import read_arguments
from backtrail.record.context import Scope, using

_DISPATCHER = "openai-agents"
_UNHOOKED_TOOLS = {"CustomTool", "ShellTool", "LocalShellTool", "ApplyPatchTool", "ComputerTool"}


class _Workflow(FrameworkSpan):
    """One call of the runner, named for its first agent. Each agent that takes over is a span inside it."""

    def __init__(self, scope: Scope, agent: Any, input: Any) -> None:
        asked = input if isinstance(input, str) else None
        super().__init__(scope, agent.name, "agent", input=asked, read=self._conclude, dispatcher=_DISPATCHER)
        self._agent_name = agent.name
        self._successor: FrameworkSpan | None = None

    async def run(self, original: Original, streamed_result: Any = None) -> Any:
        async def work() -> Any:
            token = _workflow.set(self)
            try:
                return await original() or streamed_result
            finally:
                _workflow.reset(token)
                self._end_successor()

        result = await self.around_async(work)()
        return result if streamed_result is None else None

    async def take_turn(self, agent_name: str, dispatcher: str | None, original: Original) -> Any:
        if agent_name != self._agent_name:
            self._end_successor()
            self._agent_name = agent_name
            self._successor = FrameworkSpan(self.scope, agent_name, "agent")
            self._successor.begin()
        scope = (self._successor or self).scope
        scope.dispatcher = dispatcher
        with using(scope):
            return await original()

    def _end_successor(self) -> None:
        if self._successor:
            self._successor.end()

    def _conclude(self, result: Any) -> Any:
        # A function tool that waits for approval has not run, and is a step if it does. Others have no hook.
        waiting = (
            item for item in result.interruptions if getattr(item.raw_item, "type", "") == "function_call"
        )
        note_bodiless(self.scope, *(item.name for item in waiting))
        note_paused(self.scope, bool(result.interruptions))
        return result.final_output


_workflow: ContextVar[_Workflow | None] = ContextVar("backtrail_workflow", default=None)


def install(agents: ModuleType) -> None:
    if "agents.tracing.spans" not in sys.modules:
        # Many programs have a package of their own by this name.
        return
    internal = agents.run_internal
    for module in (agents.tool, internal.tool_execution):
        hook(module, "_invoke_function_tool_with_metadata")(_function_tool)
    hook(agents.run.AgentRunner, "run")(_run)
    hook(agents.run, "start_streaming")(_run_streamed)
    hook(agents.run, "run_single_turn")(_turn)
    hook(internal.run_loop, "run_single_turn_streamed")(_streamed_turn)
    hook(internal.turn_resolution, "execute_handoffs")(_handoff)
    for guardrail in (agents.InputGuardrail, agents.OutputGuardrail, agents.ToolOutputGuardrail):
        hook(guardrail, "run")(_guardrail)
    hook(agents.ToolInputGuardrail, "run")(_tool_guardrail)


def _function_tool(
    scope: Scope, original: Original, *, function_tool: Any, context: Any, arguments: str, **_: Any
) -> Proceed | None:
    if function_tool._is_agent_tool:
        # As a span, a sub-agent is replayed and forked call by call. As a step it would be skipped whole.
        note_bodiless(scope, function_tool.name)
        return None
    function = getattr(function_tool, "__wrapped__", None)
    if left_to_decorator(scope, function_tool.name, function):
        return None
    parsed = read_arguments(arguments)
    invoker = function_tool.on_invoke_tool
    # Inside the invoker, which turns an exception into text for the model.
    body = getattr(invoker, "_invoke_tool_impl", invoker)
    step = ToolStep(scope, function_tool.name, parsed, context.tool_call_id, function=function or body)

    @functools.wraps(body, updated=())
    async def stepped(context: Any, arguments: str, *rest: Any, **options: Any) -> Any:
        def perform(changes: Changes) -> Any:
            if changes:
                context._function_tool_arguments = None
            return body(context, as_text(parsed | changes) if changes else arguments, *rest, **options)

        return await step.run_async(perform)

    invoker = stepped if body is invoker else altered(invoker, _invoke_tool_impl=stepped)
    return functools.partial(original, function_tool=altered(function_tool, on_invoke_tool=invoker))


def _run(scope: Scope, original: Original, runner: Any, starting_agent: Any, input: Any, **_: Any) -> Proceed:
    return functools.partial(_Workflow(scope, starting_agent, input).run, original)


def _run_streamed(
    scope: Scope, original: Original, starting_input: Any, streamed_result: Any, starting_agent: Any, **_: Any
) -> Proceed:
    return functools.partial(_Workflow(scope, starting_agent, starting_input).run, original, streamed_result)


def _turn(scope: Scope, original: Original, *, bindings: Any, **_: Any) -> Proceed | None:
    if (workflow := _workflow.get()) is None:
        return None
    classes = (cls.__name__ for tool in bindings.execution_agent.tools for cls in type(tool).__mro__)
    # An agent with a tool that no hook sees is watched like a hand-written loop.
    dispatcher = _DISPATCHER if _UNHOOKED_TOOLS.isdisjoint(classes) else None
    return functools.partial(workflow.take_turn, bindings.public_agent.name, dispatcher, original)


def _streamed_turn(
    scope: Scope, original: Original, streamed_result: Any, bindings: Any, *_: Any, **__: Any
) -> Proceed | None:
    return _turn(scope, original, bindings=bindings)


def _handoff(scope: Scope, original: Original, *, public_agent: Any, run_handoffs: Any, **_: Any) -> Proceed:
    note_bodiless(scope, *(asked.handoff.tool_name for asked in run_handoffs))
    name = f"{public_agent.name} → {run_handoffs[0].handoff.agent_name}"
    return FrameworkSpan(scope, name, "handoff").around_async(original)


def _guardrail(scope: Scope, original: Original, guardrail: Any, *_: Any, **__: Any) -> Proceed:
    return FrameworkSpan(scope, guardrail.get_name(), "guardrail", read=_verdict).around_async(original)


def _tool_guardrail(scope: Scope, original: Original, guardrail: Any, data: Any) -> Proceed:
    tool_name = data.context.tool_name

    def read(result: Any) -> Any:
        if result.behavior["type"] != "allow":
            note_bodiless(scope, tool_name)
        return _verdict(result)

    return FrameworkSpan(scope, guardrail.get_name(), "guardrail", read=read).around_async(original)


def _verdict(result: Any) -> Any:
    return getattr(result, "output", result)

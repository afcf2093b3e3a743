"""MCP clients: `tools/call` is a step, and listing tools or reading resources is a call that replay serves.

The handshake is left alone, so that a tool which is allowed to run live has a session to run in.
"""

import sys
from functools import partial
from types import ModuleType
from typing import Any

from backtrail import values
from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.tools import Changes, ToolStep, running_step
from backtrail.jsontext import as_text
from backtrail.record.context import Scope
from backtrail.record.drivers import drive_async
from backtrail.record.seam import Call

_SERVED = ("tools/list", "resources/", "prompts/", "completion/", "logging/", "ping")


class _McpStep(ToolStep):
    """Keeps a result as the JSON that the server sent, which reads better than the SDK's classes."""

    def end(self, result: Any, *labels: Any) -> None:
        result = _as_result(result)
        self.failure = _failure_in(result)
        if type(result).__name__ == "CallToolResult":
            # The content comes first, since a line of `show` has room for little else.
            result = {"content": []} | result.model_dump(by_alias=True, mode="json", exclude_unset=True)
        super().end(result, *labels)


def install(module: ModuleType) -> None:
    hook(module.ClientSession, "call_tool")(_call_tool)
    hook(module.ClientSession, "send_request")(_send_request)


def _call_tool(
    scope: Scope,
    original: Original,
    session: Any,
    name: str,
    arguments: Any = None,
    *rest: Any,
    **options: Any,
) -> Proceed:
    outer = running_step(scope)
    # A framework's tool that only passes the call on, perhaps under a prefix, is the step.
    if outer is not None and outer.name.endswith(name):
        return partial(_pass_on, outer, original)

    def perform(changes: Changes) -> Any:
        return (
            original.func(session, name, (arguments or {}) | changes, *rest, **options)
            if changes
            else original()
        )

    step = _McpStep(scope, name, arguments or {})

    async def call() -> Any:
        return _as_result(await step.run_async(perform))

    return call


async def _pass_on(outer: ToolStep, original: Original) -> Any:
    result = await original()
    outer.failure = _failure_in(result)
    return result


def _send_request(
    scope: Scope, original: Original, session: Any, request: Any, *_: Any, **__: Any
) -> Proceed | None:
    sent = request.model_dump(by_alias=True, mode="json", exclude_none=True)
    if scope.within or not sent["method"].startswith(_SERVED):
        return None
    # `_meta` carries trace ids and progress tokens, which never repeat.
    params = {key: value for key, value in sent.get("params", {}).items() if key != "_meta"}
    # Servers that are asked at the same time answer in any order, and only their names tell them apart.
    server = getattr(getattr(session, "server_info", None), "name", None)
    call = Call(scope, "io", f"mcp {sent['method']}", values.dump({"server": server, **params}), {})
    return partial(drive_async, call, original, (), {})


def _failure_in(result: Any) -> str | None:
    return "ToolError" if getattr(result, "is_error", None) or getattr(result, "isError", None) else None


def _as_result(value: Any) -> Any:
    """The SDK's result, from itself, from its JSON, or from a plain value that stands in for it."""
    types = sys.modules["mcp.types"]
    if isinstance(value, types.Result):
        return value
    if not (isinstance(value, dict) and isinstance(value.get("content"), list)):
        structured = value if isinstance(value, dict) else None
        value = {"content": [{"type": "text", "text": as_text(value)}], "structuredContent": structured}
    return types.CallToolResult.model_validate(value)

"""Applies a fork's edit to the calls that it concerns."""

import builtins
from functools import partial
from typing import Any, NoReturn

import msgspec
from msgspec import UNSET

from backtrail import values
from backtrail.jsontext import loads
from backtrail.model.messages import Message, Reply
from backtrail.providers import PROTOCOLS
from backtrail.providers.function import Function
from backtrail.providers.protocol import MALFORMED, Protocol
from backtrail.record.seam import Call, Directive
from backtrail.replay.plan import Edit
from backtrail.replay.tape import Take
from backtrail.replay.volatile import shape_of
from backtrail.values.exceptions import build_exception, stand_in_class


def replaced_outcome(call: Call, edit: Edit, take: Take) -> Directive | None:
    """What answers the call at the fork's point, if the edit gives an answer."""
    answer = partial(Directive, final=True, awaited=take.awaited, labels={"edited": True})
    if edit.error is not None:
        return answer(instead=lambda: _raise(edit.error or ""))
    if edit.result is not UNSET:
        return answer(instead=lambda: values.restore(edit.result))
    if edit.reply is None:
        return None
    protocol = protocol_of(call)
    message = msgspec.convert(edit.reply, Message)
    reply = Reply(message, call.name, "tool_calls" if message.tool_calls else "stop")
    response = protocol.render(reply, streamed=protocol.streams(call.attrs["path"], call.payload))
    return answer(instead=lambda: response)


class RequestEditor:
    """The program knows nothing of the edit, and sends the old settings with every later call too."""

    def __init__(self, edit: Edit) -> None:
        self._changes = edit.request_changes
        self._replaced_system: list[str] | None = None

    def edited(self, call: Call) -> tuple[Any, list[str]]:
        """The `Directive.input` for a live model call, and the names of the changes that it holds."""
        protocol = protocol_of(call)
        if not (self._changes and protocol.conversational):
            return None, []
        changes, request = dict(self._changes), loads(call.payload)
        over_http = "protocol" in call.attrs
        if "system" in changes and not self._takes_system(_system_of(request, protocol), over_http):
            del changes["system"]
        if over_http:
            changes = {name: value for name, value in changes.items() if name in protocol.editable}
            return protocol.edit_request(call.payload, **changes), list(changes)
        arguments = _changed_arguments(request, changes)
        return arguments or None, ["system" if name == "messages" else name for name in arguments]

    def _takes_system(self, system: str, over_http: bool) -> bool:
        """Other agents of the run have system prompts of their own, and keep them."""
        if not (system or over_http):
            return False
        shape = shape_of(system).fixed
        self._replaced_system = self._replaced_system or shape
        return shape == self._replaced_system


def offers_hosted_tool(call: Call) -> bool:
    """A tool that the provider runs is offered by its name alone. Chat Completions has none."""
    protocol = protocol_of(call)
    if call.attrs.get("protocol") in (None, "openai.chat"):
        return False
    try:
        request = loads(call.payload)
        tools = [
            tool for item in request.get(protocol.tools_field) or () for tool in protocol.read_tools(item)
        ]
    except MALFORMED:
        return False
    return "mcp_servers" in request or any(not (tool.description or tool.parameters) for tool in tools)


def reply_of(call: Call, result: Any) -> Message | None:
    """What the result of a model call says, if that can be read."""
    protocol = protocol_of(call)
    try:
        if isinstance(protocol, Function):
            return protocol.read_result(values.plain(values.encode(result))).message
        return protocol.read_reply(protocol.body_of(result)).message
    except MALFORMED:
        return None


def protocol_of(call: Call) -> Protocol:
    return PROTOCOLS[call.attrs.get("protocol", "function")]


def _system_of(request: dict[str, Any], protocol: Protocol) -> str:
    texts = []
    for field in protocol.message_fields:
        content = request.get(field) or []
        for item in content if isinstance(content, list) else [content]:
            try:
                texts += [m.text for m in protocol.read_messages(field, item) if m.role == "system"]
            except MALFORMED:
                continue
    return "\n".join(texts)


def _changed_arguments(arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """For an `@llm` function: the arguments named like the changes, and a system message in `messages`."""
    changed = {name: value for name, value in changes.items() if name in arguments}
    if "system" in changes and "system" not in arguments and isinstance(arguments.get("messages"), list):
        changed["messages"] = [
            message | {"content": changes["system"]}
            if isinstance(message, dict) and message.get("role") == "system"
            else message
            for message in values.restore(arguments["messages"])
        ]
    return changed


def _raise(error: str) -> NoReturn:
    """`TimeoutError: too slow` raises that class. Text that names no class raises a `RuntimeError`."""
    name, _, message = (part.strip() for part in error.partition(":"))
    if not (name.isidentifier() and name[0].isupper() and (message or name.endswith(("Error", "Exception")))):
        raise RuntimeError(error)
    cls = (
        getattr(builtins, name, None)
        or _loaded_exception(name)
        or stand_in_class(f"__main__:{name}", [], message)
    )
    raise build_exception(cls, [message]) if issubclass(cls, Exception) else RuntimeError(error)


def _loaded_exception(name: str) -> type[Exception] | None:
    """The one defined last, which is the program's own if it has one."""
    pending = [Exception]
    for cls in pending:
        pending += reversed(cls.__subclasses__())
    return next((cls for cls in pending if cls.__name__ == name), None)

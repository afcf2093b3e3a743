"""Reads messages out of whatever a tracing library logged.

Unlike a request on the wire, a logged value does not say which protocol it speaks. It may be the form
of OpenTelemetry, OpenAI, Anthropic, Gemini, Bedrock, LangChain or Vercel, whole or in part, so these
functions go by keys alone. What they do not recognise becomes text.
"""

from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from backtrail.formats.builder import Json
from backtrail.formats.limits import embedded
from backtrail.jsontext import as_text
from backtrail.model.messages import Media, Message, Role, ToolCall, ToolSchema
from backtrail.providers.parts import media_of

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer", "systemmessage", "系统", "系統"), "system"),
    **dict.fromkeys(("user", "human", "humanmessage", "用户", "用戶"), "user"),
    **dict.fromkeys(
        ("assistant", "ai", "model", "agent", "bot", "aimessage", "aimessagechunk", "助手"), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "toolmessage", "tool-response", "工具"), "tool"),
}
_CALLS = {"tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output", "tool-return"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking"}
_ITEMS = _CALLS | _RESULTS | _THOUGHTS

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_ENVELOPES = ("messages", "contents", "generations", "message", "input", "prompt", "output")
_CALL_KEYS = ("function_call", "functionCall", "toolUse")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")
_ID_KEYS = ("tool_call_id", "call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_NAME_KEYS = ("name", "toolName", "tool_name", "function_name")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


def read_messages(value: Any, role: Role) -> list[Message]:
    """The messages in `value`. Those that name no speaker get `role`."""
    if value is None or value == "":
        return []
    messages = _recognised(embedded(value), role)
    return [Message(role, as_text(value))] if messages is None else messages


def role_named(word: str) -> Role | None:
    return _ROLES.get(word) or _ROLES.get(normalize("NFKC", word).strip().rstrip(".:").lower())


def is_item(value: Json) -> bool:
    """Whether this is a call, a result or a thought that stands in a list as a message would."""
    return str(value.get("type")) in _ITEMS


def read_system(value: Any) -> list[Message]:
    """Instructions, given as text or as a list of parts."""
    parts = embedded(value)
    if isinstance(parts, dict):
        parts = parts.get("parts", value)
    return _message({"content": parts}, "system") if value else []


def read_calls(value: Any) -> list[ToolCall]:
    calls = embedded(value)
    return [_call(call) for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def read_tools(value: Any) -> Iterator[ToolSchema]:
    match embedded(value):
        case list(items) | {"function_declarations": list(items)} | {"functionDeclarations": list(items)}:
            for item in items:
                yield from read_tools(item)
        case {"function": dict(inner)} | {"custom": dict(inner)} | {"json_schema": inner}:
            yield from read_tools(inner)
        case {"name": str(name)} as tool:
            schema = embedded(_first(tool, _SCHEMA_KEYS))
            description = as_text(tool.get("description") or "")
            yield ToolSchema(name, description, schema if isinstance(schema, dict) else None)


def _recognised(value: Any, role: Role) -> list[Message] | None:
    if isinstance(value, list):
        found = [_recognised(item, role) for item in value]
        if not any(found) and not (role == "user" and all(isinstance(item, str) for item in value)):
            return None if value else []
        messages = [
            message
            for item, read in zip(value, found, strict=True)
            for message in ([Message(role, as_text(item))] if read is None else read)
        ]
        return _with_named_results(messages)
    if not isinstance(value, dict):
        return None
    if "role" in value and "message" not in value and "type" not in value:
        return _message(value, role)
    if isinstance(value.get("kwargs"), dict) and isinstance(path := value.get("id"), list) and path:
        return _recognised({"role": path[-1]} | value["kwargs"], role)
    kind = str(value.get("type"))
    if is_item(value):
        return _message({"content": [value]}, "assistant")
    if isinstance(value.get("message"), dict):
        return _recognised(value["message"], role)
    if "role" in value or "parts" in value or "tool_calls" in value:
        return _message(value, role)
    if kind in _ROLES:
        data = value.get("data")
        return _message((data if isinstance(data, dict) else value) | {"role": kind}, role)
    return _unwrapped(value, role)


def _unwrapped(body: Json, role: Role) -> list[Message] | None:
    """The messages of a whole request or response."""
    match body:
        case {"choices": [first, *_]} | {"candidates": [first, *_]}:
            return _recognised(first, role) or read_messages(_first(first, ("text",)), role)
        case {"content": {"parts": _} as content}:
            return _message(content, role)
        case {"content": str() | list()} if body.keys() <= {"content", "id", "finish_reason"}:
            return _message(body, role)
    inner = _first(body, _ENVELOPES)
    messages = _recognised(inner, role)
    if messages is None and isinstance(inner, str) and role == "user":
        messages = [Message(role, inner)]
    if messages is None or role != "user":
        return messages
    return read_system(_first(body, _SYSTEM_KEYS) or _first(body.get("config"), _SYSTEM_KEYS)) + messages


def _message(item: Json, default_role: Role) -> list[Message]:
    """One message, after the tool results that it carries."""
    said = str(item.get("role") or default_role)
    role = role_named(said)
    message = Message(role or "user", name=label_of(item.get("name")) if role else said)
    content = _first(item, ("parts", "contents", "content", "text"))
    results: list[Message] = []
    if isinstance(content, str):
        _add_text(message, content)
    elif content is not None:
        for part in content if isinstance(content, list) else [content]:
            _add_part(message, part, results)
    if reasoning := item.get("reasoning_content"):
        message.reasoning += as_text(reasoning)
    if name := item.get("function_call_name"):
        message.tool_calls.append(
            _call({"name": name, "arguments": item.get("function_call_arguments_json")})
        )
    if calls := item.get("tool_calls") or ("function_call" in item and [item["function_call"]]):
        # LangChain lists an Anthropic model's calls both here and among the parts.
        message.tool_calls = read_calls(calls) or message.tool_calls
    if message.role == "tool":
        message.tool_call_id = label_of(_first(item, _ID_KEYS))
        message.is_error = item.get("status") == "error" or item.get("is_error") is True
    has_content = message.text or message.tool_calls or message.media
    return [*results, message] if has_content or not results else results


def _add_text(message: Message, text: str) -> None:
    # Koog logs the calls of a reply as its text.
    if text.startswith('[{"function":') and (calls := read_calls(text)):
        message.role, message.tool_calls = "assistant", calls
    else:
        message.text = f"{message.text}\n{text}" if message.text else text


def _add_part(message: Message, part: Any, results: list[Message]) -> None:
    if not isinstance(part, dict):
        _add_text(message, as_text(part))
        return
    kind = str(part.get("type"))
    text = _first(part, ("text", "content", "thinking", "refusal"))
    if kind in _RESULTS or _first(part, _RESULT_KEYS):
        results.append(_result(_first(part, _RESULT_KEYS) or part))
    elif kind in _CALLS or _first(part, (*_CALL_KEYS, "function")):
        message.tool_calls.append(_call(_first(part, _CALL_KEYS) or part))
    elif kind in _THOUGHTS or kind.endswith("ReasoningContent") or part.get("thought") is True:
        message.reasoning += _text_of(text or part.get("summary") or "")
    elif media := _media(part):
        message.media.append(media)
    else:
        _add_text(message, text if isinstance(text, str) else as_text(part))


def _call(call: Any) -> ToolCall:
    function = call["function"] if isinstance(_first(call, ("function",)), dict) else call
    arguments = _first(function, ("arguments", "args", "input"))
    return ToolCall(
        label_of(_first(function, _NAME_KEYS)) or "",
        {} if arguments in (None, "") else embedded(arguments),
        label_of(_first(call, _ID_KEYS)),
    )


def _result(part: Any) -> Message:
    output = _first(part, ("response", "result", "output", "content"))
    failed = _first(part, ("is_error", "isError")) is True or _first(part, ("status",)) == "error"
    match output:
        case {"type": "text" | "json" | "error-text" | "error-json" as kind, "value": value}:
            output, failed = value, failed or kind.startswith("error")
    name, call_id = label_of(_first(part, _NAME_KEYS)), label_of(_first(part, _ID_KEYS))
    return Message("tool", _text_of(output), tool_call_id=call_id, name=name, is_error=failed)


def _media(part: Json) -> Media | None:
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"image": {"image": {"url": str(url)}}}:
            return Media("image", url)
        case {"audio": {"audio": {"url": str(url)}}}:
            return Media("audio", url)
        case {"input_audio": {"data": str(data), "format": str(encoding)}}:
            return Media("audio", f"data:audio/{encoding};base64,{data}")
        case {"type": "uri", "uri": str(url)} | {"type": "file", "file_id": str(url)}:
            return media_of(str(part.get("modality")), url)
        case {"source": {"url": str(url)}}:
            return media_of(str(part.get("type")), url)
        case (
            {"type": "blob", "mime_type": str(mime), "content": str(data)}
            | {"source": {"media_type": str(mime), "data": str(data)}}
            | {"inline_data": {"mime_type": str(mime), "data": str(data)}}
            | {"inlineData": {"mimeType": str(mime), "data": str(data)}}
        ):
            return media_of(mime, f"data:{mime};base64,{data}")
    return None


def _with_named_results(messages: list[Message]) -> list[Message]:
    """Langfuse's LangChain handler gives a tool's result the tool's name for a role."""
    called: set[str | None] = set()
    for message in messages:
        called.update(call.name for call in message.tool_calls)
        if message.role == "user" and message.name in called:
            message.role = "tool"
    return messages


def _text_of(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(_first(part, ("text",)), str) for part in value) and value:
        return "\n".join(part["text"] for part in value)
    return "" if value is None else as_text(value)


def _first(mapping: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(mapping, dict):
        for key in keys:
            if (value := mapping.get(key)) is not None:
                return value
    return None


def label_of(value: Any) -> str | None:
    return None if value is None or value == "" else as_text(value)

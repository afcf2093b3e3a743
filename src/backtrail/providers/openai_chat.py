"""OpenAI Chat Completions, which DeepSeek, Qwen, vLLM, Ollama and llama.cpp also speak."""

from collections import defaultdict
from typing import Any

from backtrail.jsontext import as_text, loads_or_text
from backtrail.model.messages import Media, Message, Reply, Role, ToolCall, ToolSchema, Usage
from backtrail.providers.protocol import Json, Protocol, error_in

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_DELTAS = ("content", "reasoning_content", "reasoning", "refusal")


class OpenAIChat(Protocol):
    name = "openai.chat"

    def handles(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [read_message(item)]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        tool = item.get("function") or item.get("custom") or item
        name = tool.get("name") or tool.get("type", "")
        return [ToolSchema(name, tool.get("description") or "", tool.get("parameters"))]

    def read_reply(self, body: Json) -> Reply:
        choice = (body.get("choices") or [{}])[0]
        return Reply(
            message=read_message({**(choice.get("message") or {}), "role": "assistant"}),
            model=body.get("model"),
            finish_reason=choice.get("finish_reason"),
            usage=_usage(body.get("usage") or {}),
            id=body.get("id"),
            error=error_in(body),
        )

    def join(self, payloads: list[Json]) -> Json:
        body: Json = {}
        choices: dict[int, _Choice] = defaultdict(_Choice)
        for payload in payloads:
            for key in ("id", "model", "usage", "error"):
                if value := payload.get(key):
                    body[key] = value
            for choice in payload.get("choices") or ():
                choices[choice.get("index") or 0].add(choice)
        return body | {"choices": [choices[index].whole() for index in sorted(choices)]}


class _Choice:
    """One choice of a stream, as its deltas arrive."""

    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = defaultdict(list)
        self.calls: dict[Any, Json] = {}
        self.finish_reason: str | None = None

    def add(self, choice: Json) -> None:
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        for key in _TEXT_DELTAS:
            if isinstance(text := delta.get(key), str):
                self.texts[key].append(text)
        for part in delta.get("tool_calls") or ():
            # Some compatible hosts send whole calls with no index.
            call = self.calls.setdefault(part.get("index", part.get("id")), {"name": "", "arguments": []})
            function = part.get("function") or {}
            call["id"] = part.get("id") or call.get("id")
            call["name"] = function.get("name") or call["name"]
            call["arguments"].append(as_text(function.get("arguments") or ""))

    def whole(self) -> Json:
        message: Json = {key: "".join(parts) for key, parts in self.texts.items()}
        message["tool_calls"] = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self.calls.values()
        ]
        return {"message": message, "finish_reason": self.finish_reason}


def read_message(item: Json) -> Message:
    content = item.get("content")
    given = content if isinstance(content, list) else [] if content is None else [as_text(content)]
    parts: list[Json] = [{"text": part} if isinstance(part, str) else part for part in given]
    calls = item.get("tool_calls") or (
        [{"function": item["function_call"]}] if item.get("function_call") else []
    )
    return Message(
        role=_ROLES.get(str(item.get("role")).strip().lower(), "user"),
        text="\n".join(part["text"] for part in parts if part.get("text")) or item.get("refusal") or "",
        reasoning=as_text(item.get("reasoning_content") or item.get("reasoning") or ""),
        tool_calls=[_tool_call(call) for call in calls],
        tool_call_id=item.get("tool_call_id"),
        name=item.get("name"),
        media=[media for part in parts if (media := _media(part))],
    )


def read_arguments(arguments: Any) -> Any:
    """Arguments that a model spelled as JSON text. No text at all means no arguments."""
    return loads_or_text(arguments or "{}") if isinstance(arguments, str | None) else arguments


def _tool_call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return ToolCall(custom.get("name", ""), {"input": custom.get("input")}, call.get("id"))
    function = call.get("function") or call
    return ToolCall(function.get("name") or "", read_arguments(function.get("arguments")), call.get("id"))


def _media(part: Json) -> Media | None:
    match part:
        case {"image_url": {"url": str(url)} | str(url)}:
            return Media("image", url)
        case {"input_audio": {"data": str(data), "format": str(encoding)}}:
            return Media("audio", f"data:audio/{encoding};base64,{data}")
        case {"file": {"file_data": str(url)} | {"file_id": str(url)}}:
            return Media("file", url)
    return None


def _usage(usage: Json) -> Usage:
    prompt = usage.get("prompt_tokens_details") or {}
    return Usage(
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        cache_read_tokens=prompt.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
        cache_write_tokens=prompt.get("cache_write_tokens"),
        reasoning_tokens=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
    )

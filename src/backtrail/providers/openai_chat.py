"""OpenAI Chat Completions, which DeepSeek, Qwen, vLLM, Ollama and llama.cpp also speak."""

import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, takewhile
from typing import Any

import msgspec

from backtrail.jsontext import as_text
from backtrail.model.messages import Media, Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.parts import (
    finish_reason_of,
    fresh_id,
    last_given,
    read_arguments,
    read_role,
    run_on,
    unread,
)
from backtrail.providers.protocol import Json, Protocol, error_in, sse

AZURE_DEPLOYMENT = r"(?<=/openai/deployments/)[^/]+"


class ChoicePart(msgspec.Struct, gc=False):
    index: Any = 0
    delta: Json | None = None
    finish_reason: Any = None
    usage: Any = None
    """Where Kimi gives it."""


class _Chunk(msgspec.Struct, gc=False):
    choices: list[ChoicePart] | None = None
    id: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None
    base_resp: Any = None


class OpenAIChat(Protocol):
    name = "openai.chat"
    model_in_path = AZURE_DEPLOYMENT
    editable = ("system", "model", "temperature", "seed")
    event_type: Any = _Chunk

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [read_message(item)]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [read_tool(item)]

    def parse_reply(self, body: Json) -> Reply:
        return read_completion(body)

    def read_usage(self, body: Json) -> Usage:
        return read_usage(body)

    def read_params(self, params: Json) -> Json:
        limit = params.get("max_completion_tokens")
        return params if limit is None else params | {"max_tokens": limit}

    def join(self, events: list[Any]) -> Json:
        body = {field: last_given(events, field) for field in ("id", "model", "usage", "error", "base_resp")}
        return body | {"choices": join_choices([part for chunk in events for part in chunk.choices or ()])}

    def edited(self, request: Json, edits: Json) -> Json:
        if "system" in edits:
            edits["messages"] = with_system(request.get("messages") or [], edits.pop("system"))
        return request | edits

    def write_reply(self, reply: Reply) -> Json:
        said, usage = reply.message, reply.usage
        message: Json = {"role": "assistant", "content": said.text or (None if said.tool_calls else "")}
        if said.reasoning:
            message["reasoning_content"] = said.reasoning
        if said.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id or fresh_id("call_"),
                    "type": "function",
                    "function": {"name": call.name, "arguments": as_text(call.arguments or {})},
                }
                for call in said.tool_calls
            ]
        sent, received = usage.input_tokens or 0, usage.output_tokens or 0
        return {
            "id": fresh_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reply.model or "",
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason_of(reply)}],
            "usage": {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received},
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        head = {key: body[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        choice = body["choices"][0]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            call["index"] = index
        yield sse(head | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]})
        # Usage rides on the last choice: code that did not ask for it fails on a chunk with none.
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield sse(head | {"choices": [last], "usage": body["usage"]})
        yield "data: [DONE]\n\n"


def join_choices(parts: Iterable[ChoicePart]) -> list[Json]:
    choices: dict[int, list[ChoicePart]] = defaultdict(list)
    for part in parts:
        choices[part.index or 0].append(part)
    return [_join_choice(choices[index]) for index in sorted(choices)]


def _join_choice(parts: list[ChoicePart]) -> Json:
    message, others = run_on([part.delta for part in parts if part.delta])
    if others:
        calls = list(chain(*others.pop("tool_calls", ())))
        calls += [{"function": function} for function in others.pop("function_call", ())]
        message["tool_calls"] = _join_calls(calls)
        others["custom"] = [call for call in calls if not call.get("function")]
        message["reasoning_details"] = list(chain(*others.get("reasoning_details", ())))
        if spoken := run_on(others.pop("audio", ()))[0].get("transcript"):
            message["content"] = message.get("content", "") + spoken
    choice = {"message": message | {"role": "assistant"}, "finish_reason": last_given(parts, "finish_reason")}
    return choice | {"usage": parts[-1].usage} | unread(others)


def _join_calls(parts: Iterable[Json]) -> list[Json]:
    calls: list[Json] = []
    open_calls: dict[Any, Json] = {}
    for part in parts:
        function, call = part.get("function") or {}, open_calls.get(part.get("index"))
        # Some compatible hosts send whole calls with no index, or all with the same one.
        if call is None or (
            function.get("name") and call["name"] and part.get("id") not in (None, "", call["id"])
        ):
            call = open_calls[part.get("index")] = {"id": None, "name": "", "arguments": []}
            calls.append(call)
        call["id"] = part.get("id") or call["id"]
        call["name"] = function.get("name") or call["name"]
        call["arguments"].append(as_text(function.get("arguments") or ""))
    return [
        {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
        for call in calls
    ]


def read_completion(body: Json) -> Reply:
    choice = (body.get("choices") or [{}])[0]
    reason = choice.get("finish_reason")
    return Reply(
        message=read_message({**(choice.get("message") or {}), "role": "assistant"}),
        model=body.get("model"),
        finish_reason="tool_calls" if reason == "function_call" else reason,
        usage=read_usage(body),
        id=body.get("id"),
        error=error_in(body),
    )


def read_tool(item: Json) -> ToolSchema:
    tool = item.get("function") or item.get("custom") or item
    name = tool.get("name") or tool.get("type", "")
    return ToolSchema(name, tool.get("description") or "", tool.get("parameters"))


def read_message(item: Json) -> Message:
    content = item.get("content")
    given = content if isinstance(content, list) else [] if content is None else [as_text(content)]
    parts: list[Json] = [{"text": part} if isinstance(part, str) else part for part in given]
    calls = item.get("tool_calls") or (
        [{"function": item["function_call"]}] if item.get("function_call") else []
    )
    texts = (part.get("text") or part.get("refusal") for part in parts)
    return Message(
        role=read_role(item.get("role")),
        text="\n".join(filter(None, texts)) or item.get("refusal") or "",
        reasoning=_reasoning(item),
        tool_calls=[_tool_call(call) for call in calls],
        tool_call_id=item.get("tool_call_id"),
        name=item.get("name"),
        media=[media for part in parts if (media := _media(part))],
    )


def with_system(messages: list[Json], system: str) -> list[Json]:
    """`messages` with `system` in place of the instructions that they open with."""
    opening = list(takewhile(lambda message: read_role(message.get("role")) == "system", messages))
    role = opening[0]["role"] if opening else "system"
    return [{"role": role, "content": system}, *messages[len(opening) :]]


def _reasoning(message: Json) -> str:
    if thoughts := message.get("reasoning_content") or message.get("reasoning"):
        return as_text(thoughts)
    return "".join(detail.get("text") or "" for detail in message.get("reasoning_details") or ())


def _tool_call(call: Json) -> ToolCall:
    if custom := call.get("custom"):
        return ToolCall(custom.get("name", ""), {"input": custom.get("input")}, call.get("id"))
    function = call.get("function") or call
    return ToolCall(function.get("name") or "", read_arguments(function.get("arguments")), call.get("id"))


def _media(part: Json) -> Media | None:
    match part:
        case {"image_url": {"url": str(url)} | str(url)}:
            return Media("image", url)
        case {"image": str(url)}:
            return Media("image", url)
        case {"video_url": {"url": str(url)}} | {"video": str(url)}:
            return Media("video", url)
        case {"type": "input_image", "file_id": str(url)}:
            return Media("image", url)
        case {"input_audio": {"data": str(data), "format": str(encoding)}}:
            return Media("audio", f"data:audio/{encoding};base64,{data}")
        case {"file": {"file_data": str(url)} | {"file_id": str(url)}}:
            return Media("file", url)
        case {"file_data": str(url)} | {"file_url": str(url)} | {"file_id": str(url)}:
            return Media("file", url)
    return None


def read_usage(body: Json) -> Usage:
    usage = body.get("usage") or (body.get("choices") or [{}])[0].get("usage") or {}
    # Compatible hosts have their own names and places for cached tokens.
    counts = usage | {
        name: n for name, n in (usage.get("prompt_tokens_details") or {}).items() if n is not None
    }
    return Usage(
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        cache_read_tokens=counts.get("cached_tokens", counts.get("prompt_cache_hit_tokens")),
        cache_write_tokens=counts.get("cache_write_tokens", counts.get("cache_creation_input_tokens")),
        reasoning_tokens=(usage.get("completion_tokens_details") or usage).get("reasoning_tokens"),
    )

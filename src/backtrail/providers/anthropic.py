"""Anthropic Messages, direct or on Vertex AI."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text
from backtrail.model.messages import Media, Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.parts import (
    finish_reason_of,
    fresh_id,
    merged,
    read_arguments,
    read_role,
    run_on,
    split_results,
    sum_known,
    unread,
)
from backtrail.providers.protocol import Json, Protocol, error_in, sse

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_FINISH_REASONS = {theirs: ours for ours, theirs in _STOP_REASONS.items()} | {
    "stop_sequence": "stop",
    "model_context_window_exceeded": "length",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Event(msgspec.Struct, gc=False):
    type: Any = None
    index: Any = 0
    delta: Any = None
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


class AnthropicMessages(Protocol):
    name = "anthropic.messages"
    message_fields = ("system", "messages")
    model_in_path = r"(?<=/publishers/anthropic/models/)[^/:]+"
    editable: tuple[str, ...] = ("system", "model", "temperature")
    keeps_instructions = True
    event_type = _Event

    def read_messages(self, field: str, item: Any) -> list[Message]:
        if field == "system":
            return [merged("system", [_read_block(item)])]
        return read_message(item)

    def read_tools(self, item: Any) -> list[ToolSchema]:
        name = item.get("name") or item.get("type", "")
        return [ToolSchema(name, item.get("description") or "", item.get("input_schema"))]

    def parse_reply(self, body: Json) -> Reply:
        reason = body.get("stop_reason")
        return Reply(
            # Text comes in several blocks where it has citations, and these run on.
            message=merged("assistant", _read_blocks(body.get("content")), separator=""),
            model=body.get("model"),
            finish_reason=reason and _FINISH_REASONS.get(reason, reason),
            usage=self.read_usage(body),
            id=body.get("id"),
            error=error_in(body),
        )

    def read_usage(self, body: Json) -> Usage:
        return _usage(body.get("usage") or {})

    def join(self, events: list[_Event]) -> Json:
        body: Json = {}
        usage: Json = {}
        blocks: dict[int, Json] = {}
        deltas: dict[int, list[Json]] = defaultdict(list)
        for event in events:
            match event.type:
                case "content_block_delta":
                    deltas[event.index].append(event.delta)
                case "content_block_start":
                    blocks[event.index] = event.content_block
                case "message_start":
                    body |= event.message
                    usage |= body.get("usage") or {}
                case "message_delta":
                    body |= event.delta or {}
                    # The counts are cumulative, and those that are left out or null still stand.
                    usage |= {key: n for key, n in (event.usage or {}).items() if n is not None}
                case "error" | None:
                    # Bedrock's errors have no type.
                    body["error"] = event.error or event.message or body.get("error")
        for index, parts in deltas.items():
            texts, others = run_on(parts)
            texts.pop("type", None)
            if "partial_json" in texts:
                texts["input"] = read_arguments(texts.pop("partial_json"))
            blocks[index] = blocks.get(index, {}) | texts | unread(others)
        if body.get("stop_reason") is None:
            # The first event's count is of the first token or so, not of what was generated.
            usage.pop("output_tokens", None)
        return body | {"content": [blocks[index] for index in sorted(blocks)], "usage": usage}

    def continues(self, params: Json) -> str | None:
        thread = params.get("thread")
        return thread.get("previous_message_id") if isinstance(thread, dict) else None

    def edited(self, request: Json, edits: Json) -> Json:
        if self.continues(request):
            # The server has the system prompt from the thread's first request, and refuses another.
            edits.pop("system", None)
        return request | edits

    def write_reply(self, reply: Reply) -> Json:
        said = reply.message
        content: list[Json] = [{"type": "text", "text": said.text}] if said.text else []
        for call in said.tool_calls:
            if not isinstance(arguments := call.arguments or {}, dict):
                raise BacktrailError(
                    f"Anthropic sends arguments as a JSON object; those of {call.name} are none."
                )
            if not call.hosted:
                use = {"type": "tool_use", "name": call.name, "input": arguments}
                content.append(use | {"id": call.id or fresh_id("toolu_")})
        usage = reply.usage
        return {
            "id": fresh_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": reply.model or "",
            "content": content,
            "stop_reason": _STOP_REASONS[finish_reason_of(reply)],
            "stop_sequence": None,
            "usage": {"input_tokens": usage.input_tokens or 0, "output_tokens": usage.output_tokens or 0},
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        yield sse({"type": "message_start", "message": body | {"content": [], "stop_reason": None}})
        for index, block in enumerate(body["content"]):
            if block["type"] == "text":
                opened, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                opened = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
            yield sse({"type": "content_block_start", "index": index, "content_block": opened})
            yield sse({"type": "content_block_delta", "index": index, "delta": delta})
            yield sse({"type": "content_block_stop", "index": index})
        ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
        yield sse({"type": "message_delta", "delta": ending, "usage": body["usage"]})
        yield sse({"type": "message_stop"})

    def write_error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def read_message(item: Json) -> list[Message]:
    """One of Anthropic's messages, which may hold the results of several tools."""
    role, parts = read_role(item.get("role")), _read_blocks(item.get("content"))
    return [merged(role, parts, separator="")] if role == "assistant" else split_results(role, parts)


def _read_blocks(content: Any) -> list[Message]:
    return [_read_block(block) for block in (content if isinstance(content, list) else [content or ""])]


def _read_block(block: Json | str) -> Message:
    """A block as a part of a message. Only a tool's result has a role of its own."""
    match block:
        case str(text) | {"text": str(text)} | {"type": "compaction", "content": str(text)}:
            return Message("user", text)
        case {"thinking": str(thinking)}:
            return Message("user", reasoning=thinking)
        case {"type": "tool_result"}:
            result = merged("tool", _read_blocks(block.get("content")))
            result.tool_call_id, result.is_error = block.get("tool_use_id"), bool(block.get("is_error"))
            return result
        case {"type": str(kind)} if kind.endswith("tool_use"):
            hosted = kind in ("server_tool_use", "mcp_tool_use")
            call = ToolCall(block.get("name", ""), block.get("input"), block.get("id"), hosted=hosted)
            return Message("user", tool_calls=[call])
        case {"type": "image" | "document" as kind, "source": dict(source)}:
            return _read_source("image" if kind == "image" else "file", source)
        case {"type": "search_result", "content": content}:
            return merged("user", _read_blocks(content))
    return Message("user")


def _read_source(kind: str, source: Json) -> Message:
    match source:
        case {"type": "base64", "media_type": media_type, "data": data}:
            return Message("user", media=[Media(kind, f"data:{media_type};base64,{data}")])
        case {"url": str(url)} | {"file_id": str(url)}:
            return Message("user", media=[Media(kind, url)])
    return merged("user", _read_blocks(source.get("data") or source.get("content")))


def _usage(usage: Json) -> Usage:
    # Compacting the context is billed, but left out of the top-level counts.
    for part in usage.get("iterations") or ():
        if part.get("type") == "compaction":
            usage = usage | {
                key: sum_known(usage.get(key), part[key]) for key in part if key.endswith("_tokens")
            }
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return Usage(
        input_tokens=sum_known(usage.get("input_tokens"), read, written),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    )

"""OpenAI Responses, which Azure, vLLM, Ollama and OpenRouter also speak."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from backtrail.jsontext import as_text, loads
from backtrail.model.messages import Media, Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.openai_chat import read_message, read_tool, with_system
from backtrail.providers.parts import finish_reason_of, fresh_id, merged, read_arguments, read_role, unread
from backtrail.providers.protocol import Json, Protocol, error_in, sse

# Any delta but the two kinds that a completed response is sure to repeat.
_UNREPEATED = re.compile(rb'\.delta"(?<!output_text\.delta")(?<!function_call_arguments\.delta")')
_CLIENT_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")
_CALL_LABELS = ("id", "call_id", "type", "status", "name", "result", "output")
# What each kind of delta adds to, as the item that a stream cut short amounts to.
_DELTAS = {
    "response.output_text.delta": ("message", "content"),
    "response.refusal.delta": ("message", "content"),
    "response.reasoning_text.delta": ("reasoning", "content"),
    "response.reasoning_summary_text.delta": ("reasoning", "content"),
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
}


class OpenAIResponses(Protocol):
    name = "openai.responses"
    message_fields = ("instructions", "input")
    editable = ("system", "model", "temperature")
    token = re.compile(r'\.delta"|_call"')

    def read_messages(self, field: str, item: Any) -> list[Message]:
        if isinstance(item, str):
            return [Message("system" if field == "instructions" else "user", item)]
        return [message] if (message := read_item(item)) else []

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [read_tool(tool) for tool in (item["tools"] if item.get("type") == "namespace" else [item])]

    def parse_reply(self, body: Json) -> Reply:
        parts = [part for item in body.get("output") or () if (part := read_item(item))]
        message = merged("assistant", (part for part in parts if part.role == "assistant"))
        return Reply(
            message=message,
            model=body.get("model"),
            finish_reason=_finish_reason(body, message),
            usage=self.read_usage(body),
            id=body.get("id"),
            error=error_in(body),
        )

    def read_usage(self, body: Json) -> Usage:
        usage = body.get("usage") or {}
        sent, received = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
        return Usage(
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            cache_read_tokens=sent.get("cached_tokens"),
            cache_write_tokens=sent.get("cache_write_tokens"),
            reasoning_tokens=received.get("reasoning_tokens"),
        )

    def read_params(self, params: Json) -> Json:
        limit = params.get("max_output_tokens")
        return params if limit is None else params | {"max_tokens": limit}

    def parse_body(self, data: bytes, *, streamed: bool) -> Json:
        # A stream's last event holds the whole response, though some hosts leave its output empty.
        if streamed and not _UNREPEATED.search(data):
            with suppress(ValueError):
                match loads(data[data.rfind(b"\ndata:") + len(b"\ndata:") :]):
                    case {"type": "response.completed", "response": {"output": [_, *_]} as whole}:
                        return dict(whole)
        return super().parse_body(data, streamed=streamed)

    def join(self, events: list[Json]) -> Json:
        body: Json = {}
        items: dict[int, Json] = defaultdict(dict)
        deltas: dict[tuple[int, str, str], list[str]] = defaultdict(list)
        streamed: list[Json] = []
        for event in events:
            kind, index = event.get("type", ""), event.get("output_index", 0)
            if kind.endswith(".delta"):
                streamed.append({f"{kind} {index}": event.get("delta")})
            if kind in _DELTAS:
                deltas[index, *_DELTAS[kind]].append(event["delta"])
            elif kind.startswith("response.output_item."):
                items[index] = {**event["item"], "done": kind.endswith(".done")}
            elif "response" in event:
                body |= event["response"]
            elif kind == "error" or "error" in event:
                body["error"] = event.get("error") or event
        for (index, kind, field), texts in deltas.items():
            if not items[index].get("done"):
                items[index] |= {"type": kind, field: "".join(texts), "role": "assistant"}
        output = body.get("output") or [items[index] for index in sorted(items)]
        return body | {"output": output} | unread(streamed)

    def continues(self, params: Json) -> str | None:
        return params.get("previous_response_id") or self.conversation(params)

    def conversation(self, params: Json) -> str | None:
        given = params.get("conversation")
        return given.get("id") if isinstance(given, dict) else given

    def edited(self, request: Json, edits: Json) -> Json:
        if "system" in edits:
            items = request.get("input")
            listed = isinstance(items, list) and items and read_role(items[0].get("role")) == "system"
            if listed and not request.get("instructions"):
                edits["input"] = with_system(request["input"], edits.pop("system"))
            else:
                edits["instructions"] = edits.pop("system")
        return request | edits

    def write_reply(self, reply: Reply) -> Json:
        sent, received = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish_reason_of(reply))
        return {
            "id": fresh_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": reply.model or "",
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": cut} if cut else None,
            "output": list(_write_items(reply.message)),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": sent,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": received,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sent + received,
            },
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        opened: Json = body | {
            "status": "in_progress",
            "output": [],
            "usage": None,
            "incomplete_details": None,
        }
        events: list[Json] = [{"type": "response.created", "response": opened}]
        for index, item in enumerate(body["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        events.append({"type": f"response.{body['status']}", "response": body})
        return (sse(event | {"sequence_number": number}) for number, event in enumerate(events))


def read_item(item: Json) -> Message | None:
    """One item of a request's input or a response's output. Those that only steer the server give none."""
    kind = item.get("type") or "message"
    if kind == "message":
        return read_message(item)
    if kind == "reasoning":
        thoughts = read_message({"content": item.get("content") or item.get("summary")})
        return Message("assistant", reasoning=thoughts.text)
    if kind == "image_generation_call" and item.get("result"):
        url = f"data:image/{item.get('output_format', 'png')};base64,{item['result']}"
        return Message("assistant", media=[Media("image", url)])
    if kind.endswith("_call"):
        return Message("assistant", tool_calls=[_tool_call(kind, item)])
    if kind.endswith("_call_output"):
        return _tool_result(item)
    return None


def _tool_call(kind: str, item: Json) -> ToolCall:
    if "arguments" in item:
        arguments = read_arguments(item["arguments"])
    else:
        arguments = {key: value for key, value in item.items() if key not in (*_CALL_LABELS, "done", "role")}
    in_container = (item.get("environment") or {}).get("type", "local") != "local"
    by_client = kind in _CLIENT_CALLS or item.get("execution") == "client"
    hosted = not (by_client or (kind == "shell_call" and not in_container))
    name = item.get("name") or kind.removesuffix("_call")
    return ToolCall(name, arguments, item.get("call_id") or item.get("id"), hosted=hosted)


def _tool_result(item: Json) -> Message:
    output = item.get("output")
    content = [output] if isinstance(output, dict) else output
    message = read_message({"role": "tool", "content": content, "tool_call_id": item.get("call_id")})
    if output and not (message.text or message.media):
        message.text = as_text(output)
    message.is_error = item.get("status") == "failed"
    return message


def _finish_reason(body: Json, message: Message) -> str | None:
    match body.get("status"):
        case "completed":
            return finish_reason_of(Reply(message))
        case "incomplete":
            reason: str = (body.get("incomplete_details") or {}).get("reason") or "incomplete"
            return "length" if reason == "max_output_tokens" else reason
        case "failed" | "cancelled" as status:
            return str(status)
    return None


def _write_items(message: Message) -> Iterator[Json]:
    if message.text or not message.tool_calls:
        content = [{"type": "output_text", "text": message.text, "annotations": []}]
        said = {"type": "message", "role": "assistant", "content": content}
        yield said | {"id": fresh_id("msg_"), "status": "completed"}
    for call in message.tool_calls:
        if not call.hosted:
            asked = {"type": "function_call", "name": call.name, "arguments": as_text(call.arguments or {})}
            yield asked | {
                "id": fresh_id("fc_"),
                "call_id": call.id or fresh_id("call_"),
                "status": "completed",
            }


def _item_events(item: Json) -> Iterator[Json]:
    of_item = {"item_id": item["id"]}
    if item["type"] == "message":
        part, of_part = item["content"][0], of_item | {"content_index": 0}
        yield {"type": "response.output_item.added", "item": item | {"content": [], "status": "in_progress"}}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}, **of_part}
        yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": [], **of_part}
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": [], **of_part}
        yield {"type": "response.content_part.done", "part": part, **of_part}
    else:
        arguments, name = item["arguments"], item["name"]
        yield {
            "type": "response.output_item.added",
            "item": item | {"arguments": "", "status": "in_progress"},
        }
        yield {"type": "response.function_call_arguments.delta", "delta": arguments, **of_item}
        yield {
            "type": "response.function_call_arguments.done",
            "arguments": arguments,
            "name": name,
            **of_item,
        }
    yield {"type": "response.output_item.done", "item": item}

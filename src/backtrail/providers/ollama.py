"""Ollama's own chat protocol. Its `/v1` paths speak OpenAI's."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from backtrail.jsontext import dumps, loads
from backtrail.model.messages import Media, Message, Reply, ToolSchema, Usage
from backtrail.providers.openai_chat import read_message, read_tool, with_system
from backtrail.providers.parts import finish_reason_of, run_on, unread
from backtrail.providers.protocol import Json, Protocol, error_in


class OllamaChat(Protocol):
    name = "ollama.chat"
    editable = ("system", "model", "temperature", "seed")
    stream_type = "application/x-ndjson"

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [_read_message(item)]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [read_tool(item)]

    def parse_reply(self, body: Json) -> Reply:
        message = _read_message({**(body.get("message") or {}), "role": "assistant"})
        reason = (body.get("done_reason") or "stop") if body.get("done") else None
        reason = finish_reason_of(Reply(message)) if reason == "stop" else reason
        return Reply(message, body.get("model"), reason, self.read_usage(body), error=error_in(body))

    def read_usage(self, body: Json) -> Usage:
        return Usage(body.get("prompt_eval_count"), body.get("eval_count"))

    def read_params(self, params: Json) -> Json:
        options = params.get("options") or {}
        return params | options | ({"max_tokens": options["num_predict"]} if "num_predict" in options else {})

    def join(self, events: list[Json]) -> Json:
        message, others = run_on(event.get("message") or {} for event in events)
        message |= {"role": "assistant", "tool_calls": list(chain(*others.pop("tool_calls", ())))}
        return super().join(events) | {"message": message} | unread(others)

    def streams(self, path: str, body: bytes) -> bool:
        return loads(body).get("stream") is not False

    def edited(self, request: Json, edits: Json) -> Json:
        if "system" in edits:
            request["messages"] = with_system(request.get("messages") or [], edits.pop("system"))
        request["model"] = edits.pop("model", request["model"])
        return request | {"options": (request.get("options") or {}) | edits}

    def write_reply(self, reply: Reply) -> Json:
        said = reply.message
        calls = [{"function": {"name": c.name, "arguments": c.arguments or {}}} for c in said.tool_calls]
        return {
            "model": reply.model or "",
            "message": {"role": "assistant", "content": said.text, "tool_calls": calls},
            "done": True,
            "done_reason": "length" if reply.finish_reason == "length" else "stop",
            "prompt_eval_count": reply.usage.input_tokens or 0,
            "eval_count": reply.usage.output_tokens or 0,
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        return [f"{dumps(body).decode()}\n"]

    def write_error(self, status: int, message: str) -> Json:
        return {"error": message}


def _read_message(item: Json) -> Message:
    message = read_message({"reasoning": item.get("thinking"), "name": item.get("tool_name"), **item})
    # No type is given, and browsers tell one kind of image from another themselves.
    message.media = [Media("image", f"data:image/png;base64,{data}") for data in item.get("images") or ()]
    return message

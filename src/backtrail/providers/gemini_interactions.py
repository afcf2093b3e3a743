"""Gemini's Interactions API, in which a conversation is a list of steps."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.openai_chat import read_tool
from backtrail.providers.parts import (
    finish_reason_of,
    fresh_id,
    media_of,
    merged,
    read_arguments,
    run_on,
    sum_known,
    unread,
)
from backtrail.providers.protocol import Json, Protocol, error_in, sse

_FINISH_REASONS = {"incomplete": "length", "in_progress": None, "queued": None}


class GeminiInteractions(Protocol):
    name = "gemini.interactions"
    message_fields = ("system_instruction", "input")
    editable = ("system", "model", "temperature", "seed")
    token = re.compile(r'step\.delta"|_call"')

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [Message("system", as_text(item)) if field == "system_instruction" else _read(item)]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [read_tool(item)]

    def parse_reply(self, body: Json) -> Reply:
        parts = (part for part in map(_read, body.get("steps") or ()) if part.role == "assistant")
        message, status = merged("assistant", parts), body.get("status")
        is_done = status in ("completed", "requires_action")
        reason = finish_reason_of(Reply(message)) if is_done else _FINISH_REASONS.get(status or "", status)
        return Reply(
            message, body.get("model"), reason, self.read_usage(body), body.get("id"), error_in(body)
        )

    def read_usage(self, body: Json) -> Usage:
        count = (body.get("usage") or {}).get
        return Usage(
            input_tokens=sum_known(count("total_input_tokens"), count("total_tool_use_tokens")),
            output_tokens=sum_known(count("total_output_tokens"), count("total_thought_tokens")),
            cache_read_tokens=count("total_cached_tokens"),
            reasoning_tokens=count("total_thought_tokens"),
        )

    def read_params(self, params: Json) -> Json:
        config = params.get("generation_config") or {}
        return params | {name.replace("max_output_", "max_"): value for name, value in config.items()}

    def join(self, events: list[Json]) -> Json:
        body: Json = {}
        steps: dict[int, Json] = defaultdict(dict)
        deltas: dict[int, list[Json]] = defaultdict(list)
        for event in events:
            if "delta" in event:
                deltas[event["index"]].append(event["delta"])
            elif "step" in event:
                steps[event["index"]] = event["step"]
            else:
                body |= event.get("interaction") or {"error": event.get("error") or body.get("error")}
        for index, parts in deltas.items():
            steps[index] = _join_step(steps[index], parts)
        return body | {"steps": [steps[index] for index in sorted(steps)]}

    def continues(self, params: Json) -> str | None:
        return params.get("previous_interaction_id")

    def edited(self, request: Json, edits: Json) -> Json:
        if "system" in edits:
            request["system_instruction"] = edits.pop("system")
        request["model"] = edits.pop("model", request["model"])
        return request | {"generation_config": (request.get("generation_config") or {}) | edits}

    def write_reply(self, reply: Reply) -> Json:
        said, usage = reply.message, reply.usage
        text = [{"type": "model_output", "content": [{"type": "text", "text": said.text}]}]
        calls = [
            {
                "type": "function_call",
                "id": c.id or fresh_id(""),
                "name": c.name,
                "arguments": c.arguments or {},
            }
            for c in said.tool_calls
            if not c.hosted
        ]
        statuses = {"stop": "completed", "tool_calls": "requires_action"}
        return {
            "id": fresh_id(""),
            "model": reply.model or "",
            "status": statuses.get(finish_reason_of(reply), "incomplete"),
            "steps": [*text, *calls] if said.text or not calls else calls,
            "usage": {
                "total_input_tokens": usage.input_tokens or 0,
                "total_output_tokens": usage.output_tokens or 0,
            },
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        steps = body.pop("steps")
        events: list[tuple[str, Json]] = [
            ("interaction.created", {"interaction": body | {"status": "in_progress", "usage": None}})
        ]
        for index, step in enumerate(steps):
            parts, place = step.pop("content", ()), {"index": index}
            events.append(("step.start", {**place, "step": step}))
            events += [*(("step.delta", {**place, "delta": part}) for part in parts), ("step.stop", place)]
        events.append(("interaction.completed", {"interaction": body}))
        return (sse({"event_type": name, **event}, name) for name, event in events)


def _read(item: Any) -> Message:
    """A step, or a part of a step's content."""
    match item:
        case list(parts):
            return merged("user", map(_read, parts))
        case {"type": "user_input"}:
            return _read(item.get("content"))
        case str(text) | {"type": "text", "text": str(text)}:
            return Message("user", text)
        case {"type": "model_output" | "system_input" as kind}:
            content = map(_read, item.get("content") or ())
            return merged("assistant" if kind == "model_output" else "system", content, separator="")
        case {"type": "thought"}:
            return Message("assistant", reasoning=_read(item.get("summary") or []).text)
        case {"type": "function_result", "result": result}:
            said = merged("tool", [_read(result)])
            said.text = said.text if said.text or said.media else as_text(result)
            said.tool_call_id, said.name = item.get("call_id"), item.get("name")
            said.is_error = bool(item.get("is_error"))
            return said
        case {"type": str(kind)} if kind.endswith("_call"):
            name, hosted = item.get("name") or kind.removesuffix("_call"), kind != "function_call"
            return Message(
                "assistant", tool_calls=[ToolCall(name, item.get("arguments"), item.get("id"), hosted)]
            )
        case {"mime_type": str(mime_type), "data": str(data)}:
            return Message("user", media=[media_of(mime_type, f"data:{mime_type};base64,{data}")])
        case {"type": str(kind), "uri": str(uri)}:
            return Message("user", media=[media_of(kind, uri)])
    return Message("user")


def _join_step(step: Json, deltas: list[Json]) -> Json:
    texts, others = run_on(deltas)
    texts.pop("type", None)
    if "text" in texts:
        texts["content"] = [*(step.get("content") or ()), {"type": "text", "text": texts.pop("text")}]
    if "arguments" in texts:
        texts["arguments"] = read_arguments(texts["arguments"])
    if thoughts := "".join(part.get("text") or "" for part in others.get("content", ())):
        texts["summary"] = [{"type": "text", "text": thoughts}]
    return step | texts | unread(others)

"""Amazon Bedrock. A request is signed before Backtrail sees it, so a fork cannot edit one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.messages import Media, Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.anthropic import AnthropicMessages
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
from backtrail.providers.protocol import AWS_EVENTS, Json, Protocol, error_in, sse

MODEL_IN_PATH = r"(?<=/model/).+(?=/(?:converse|invoke)[\w-]*$)"

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}
_FINISH_REASONS = {theirs: ours for ours, theirs in _STOP_REASONS.items()} | {
    "stop_sequence": "stop",
    "guardrail_intervened": "content_filter",
    "model_context_window_exceeded": "length",
}


class _OnBedrock(Protocol):
    model_in_path = MODEL_IN_PATH
    editable: tuple[str, ...] = ()
    stream_type = AWS_EVENTS

    def streams(self, path: str, body: bytes) -> bool:
        return path.endswith("-stream")

    def write_error(self, status: int, message: str) -> Json:
        return {"message": message}


class InvokedAnthropic(_OnBedrock, AnthropicMessages):
    name = "anthropic.bedrock"

    def write_stream(self, body: Json) -> Iterable[str]:
        return ("event: chunk\n" + event.partition("\n")[2] for event in super().write_stream(body))


class Converse(_OnBedrock):
    name = "bedrock.converse"
    message_fields = ("system", "messages")
    tools_field = "toolConfig"

    def read_messages(self, field: str, item: Any) -> list[Message]:
        if field == "system":
            return [Message("system", item["text"])] if "text" in item else []
        return split_results(read_role(item.get("role")), list(map(_read_block, item["content"])))

    def read_tools(self, item: Any) -> list[ToolSchema]:
        specs = (tool["toolSpec"] for tool in item["tools"] if "toolSpec" in tool)
        return [
            ToolSchema(s["name"], s.get("description") or "", s["inputSchema"].get("json")) for s in specs
        ]

    def parse_reply(self, body: Json) -> Reply:
        blocks = body["output"]["message"]["content"] if "output" in body else []
        message = merged("assistant", map(_read_block, blocks), separator="")
        reason = _FINISH_REASONS.get(body.get("stopReason", ""), body.get("stopReason"))
        return Reply(message, None, reason, self.read_usage(body), error=error_in(body))

    def read_usage(self, body: Json) -> Usage:
        usage = body.get("usage") or {}
        read, written = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
        return Usage(
            sum_known(usage.get("inputTokens"), read, written), usage.get("outputTokens"), read, written
        )

    def read_params(self, params: Json) -> Json:
        config = params.get("inferenceConfig") or {}
        return params | {name.replace("maxTokens", "max_tokens"): value for name, value in config.items()}

    def join(self, events: list[Json]) -> Json:
        body: Json = {}
        parts: dict[int, list[Json]] = defaultdict(list)
        for event in events:
            if "contentBlockIndex" in event:
                parts[event["contentBlockIndex"]].append(event.get("delta") or event.get("start") or {})
            else:
                body |= {"error": event} if "message" in event else event
        content = [_join_block(parts[index]) for index in sorted(parts)]
        return body | {"output": {"message": {"role": "assistant", "content": content}}}

    def write_reply(self, reply: Reply) -> Json:
        said, sent, received = reply.message, reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        content: list[Json] = [{"text": said.text}] if said.text or not said.tool_calls else []
        content += [
            {
                "toolUse": {
                    "toolUseId": c.id or fresh_id("tooluse_"),
                    "name": c.name,
                    "input": c.arguments or {},
                }
            }
            for c in said.tool_calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": _STOP_REASONS[finish_reason_of(reply)],
            "usage": {"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received},
            "metrics": {"latencyMs": 0},
        }

    def write_stream(self, body: Json) -> Iterable[str]:
        yield sse({"role": "assistant"}, "messageStart")
        for index, block in enumerate(body["output"]["message"]["content"]):
            place, delta = {"contentBlockIndex": index}, block
            if use := block.get("toolUse"):
                delta = {"toolUse": {"input": as_text(use.pop("input"))}}
                yield sse(place | {"start": block}, "contentBlockStart")
            yield sse(place | {"delta": delta}, "contentBlockDelta")
            yield sse(place, "contentBlockStop")
        yield sse({"stopReason": body["stopReason"]}, "messageStop")
        yield sse({"usage": body["usage"], "metrics": body["metrics"]}, "metadata")


def _read_block(block: Json) -> Message:
    """A block as a part of a message. Only a tool's result has a role of its own."""
    match block:
        case {"text": content} | {"json": content}:
            return Message("user", as_text(content))
        case {"reasoningContent": {"reasoningText": {"text": str(text)}}}:
            return Message("user", reasoning=text)
        case {"citationsContent": {"content": list(blocks)}}:
            return merged("user", map(_read_block, blocks), separator="")
        case {"toolUse": dict(use)}:
            hosted = use.get("type") == "server_tool_use"
            return Message("user", tool_calls=[ToolCall(use["name"], use["input"], use["toolUseId"], hosted)])
        case {"toolResult": dict(given)}:
            result = merged("tool", map(_read_block, given["content"]))
            result.tool_call_id, result.is_error = given["toolUseId"], given.get("status") == "error"
            return result
        case {"image": {"format": kind, "source": {"bytes": data}}}:
            return Message("user", media=[Media("image", f"data:image/{kind};base64,{data}")])
    return Message("user")


def _join_block(parts: list[Json]) -> Json:
    block, others = run_on(parts)
    if use := run_on(others.pop("toolUse", ()))[0]:
        block["toolUse"] = use | {"input": read_arguments(use.get("input"))}
    if thoughts := run_on(others.pop("reasoningContent", ()))[0]:
        block["reasoningContent"] = {"reasoningText": thoughts}
    return block | unread(others)

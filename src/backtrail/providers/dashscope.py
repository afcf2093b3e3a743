"""DashScope's own protocol for Qwen: OpenAI's messages in other envelopes."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from backtrail.jsontext import loads
from backtrail.model.messages import Message, Reply, Usage
from backtrail.providers.openai_chat import (
    ChoicePart,
    OpenAIChat,
    join_choices,
    read_completion,
    read_message,
    read_usage,
    with_system,
)
from backtrail.providers.protocol import Json, sse

_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}


class DashScope(OpenAIChat):
    name = "dashscope"
    message_fields = ("input",)
    event_type = Json

    def read_messages(self, field: str, item: Any) -> list[Message]:
        prompt = [Message("user", item["prompt"])] if item.get("prompt") else []
        return [*map(read_message, item.get("messages") or ()), *prompt]

    def parse_reply(self, body: Json) -> Reply:
        return read_completion(_as_chat(body))

    def read_usage(self, body: Json) -> Usage:
        return read_usage(_as_chat(body))

    def read_params(self, params: Json) -> Json:
        return params | (params.get("parameters") or {})

    def join(self, events: list[Json]) -> Json:
        outputs = [_as_chat(event)["choices"] for event in events]
        texts = [choices[0]["message"]["content"] for choices in outputs if choices]
        # Unless it is asked for increments, each event repeats all that came before.
        if any(texts[:-1]) and all(later.startswith(text) for text, later in pairwise(texts)):
            return events[-1]
        parts = (ChoicePart(c.get("index"), c["message"], c["finish_reason"]) for cs in outputs for c in cs)
        last = events[-1] if events else {}
        failure = {} if "output" in last or not last else {"error": last}
        return last | failure | {"output": {"choices": join_choices(parts)}}

    def streams(self, path: str, body: bytes) -> bool:
        """A header decides that. The SDK then also asks for increments, on all but the oldest models."""
        return bool((loads(body).get("parameters") or {}).get("incremental_output"))

    def edited(self, request: Json, edits: Json) -> Json:
        if "system" in edits:
            messages = with_system(request["input"].get("messages") or [], edits.pop("system"))
            request["input"] |= {"messages": messages}
        request["model"] = edits.pop("model", request["model"])
        return request | {"parameters": (request.get("parameters") or {}) | edits}

    def write_reply(self, reply: Reply) -> Json:
        chat = super().write_reply(reply)
        usage = {
            theirs: chat["usage"][ours] for theirs, ours in _USAGE_NAMES.items() if ours in chat["usage"]
        }
        return {"request_id": chat["id"], "output": {"choices": chat["choices"]}, "usage": usage}

    def write_stream(self, body: Json) -> Iterable[str]:
        return [sse(body)]

    def write_error(self, status: int, message: str) -> Json:
        return {"code": "Throttling" if status == 429 else "InternalError", "message": message}


def _as_chat(body: Json) -> Json:
    output = body.get("output") or {}
    given = output.get("choices") or (
        [output | {"message": {"content": output["text"]}}] if "text" in output else []
    )
    usage = {_USAGE_NAMES.get(name, name): count for name, count in (body.get("usage") or {}).items()}
    chat = {"id": body.get("request_id"), "choices": list(map(_as_choice, given)), "usage": usage}
    return chat | {"error": body.get("error") if output else body}


def _as_choice(choice: Json) -> Json:
    message, reason = choice.get("message") or {}, choice.get("finish_reason")
    if not isinstance(content := message.get("content") or "", str):
        content = "".join(part.get("text") or "" for part in content)
    return choice | {
        "message": message | {"content": content},
        "finish_reason": None if reason == "null" else reason,
    }

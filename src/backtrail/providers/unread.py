"""Model calls whose protocol Backtrail does not read. They are steps, so that a run's cost admits to them."""

from collections.abc import Iterator
from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers import bedrock, gemini
from backtrail.providers.openai_chat import AZURE_DEPLOYMENT
from backtrail.providers.parts import merged, read_arguments, sum_known, unread
from backtrail.providers.protocol import Json, Protocol, error_in

# The names of the input and output counts, in the body or in its field for usage.
_COUNTS = (
    ("inputTokenCount", "outputTokenCount"),  # the end of a stream on Bedrock
    ("prompt_tokens", "completion_tokens"),
    ("input_tokens", "output_tokens"),
    ("inputTokens", "outputTokens"),  # Nova
    ("prompt_token_count", "generation_token_count"),  # Llama on Bedrock
    ("prompt_eval_count", "eval_count"),  # Ollama
)
_TEXT_FIELDS = ("text", "content", "generation", "response", "completion", "outputText")
_CALL_FIELDS = ("function", "functionCall", "toolUse", "tool_calls")


class Unread(Protocol):
    name = "unread"
    conversational = False
    message_fields = ("system", "prompt", "input", "inputText", "instances", "messages", "query")
    model_in_path = f"{AZURE_DEPLOYMENT}|{gemini.MODEL_IN_PATH}|{bedrock.MODEL_IN_PATH}"

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [Message("system" if field == "system" else "user", as_text(item))]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return []

    def parse_reply(self, body: Json) -> Reply:
        """Words and calls are found by their fields' usual names, so that replay can hold a tool back."""
        message = merged("assistant", _said(body.get("events", body), ""), separator="")
        return Reply(message, body.get("model"), None, self.read_usage(body), error=error_in(body))

    def join(self, events: list[Json]) -> Json:
        return super().join(events) | {"events": events} | unread(events)

    def read_usage(self, body: Json) -> Usage:
        match body:
            case {"predictions": [{"embeddings": {"statistics": _}}, *_] as predictions}:
                counts = (item["embeddings"]["statistics"].get("token_count") for item in predictions)
                return Usage(sum_known(*counts), 0)
            case {"embedding": _, "inputTextTokenCount": count} | {
                "embeddings": _,
                "prompt_eval_count": count,
            }:
                return Usage(count, 0)
        given = body.get("amazon-bedrock-invocationMetrics") or body.get("usage") or body
        # One count alone would give a cost that is too low.
        found = (
            Usage(given[sent], given[received])
            for sent, received in _COUNTS
            if {sent, received} <= given.keys()
        )
        return next(found, Usage())


def _said(value: Any, field: str) -> Iterator[Message]:
    match value:
        case str() if field in _TEXT_FIELDS:
            yield Message("assistant", value)
        case {"name": str(name)} if name and (field in _CALL_FIELDS or value.get("type") == "tool_use"):
            given = value.get("arguments") or value.get("input") or value.get("parameters")
            yield Message("assistant", tool_calls=[ToolCall(name, read_arguments(given))])
        case dict():
            for key, item in value.items():
                yield from _said(item, key)
        case [dict(), *_]:
            for item in value:
                yield from _said(item, field)

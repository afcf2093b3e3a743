"""Embeddings. They are model steps, priced by their input, but no part of a conversation."""

from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolSchema, Usage
from backtrail.providers import gemini
from backtrail.providers.openai_chat import AZURE_DEPLOYMENT
from backtrail.providers.protocol import Json, Protocol, error_in


class _Embeddings(Protocol):
    conversational = False

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return []

    def edit_request(self, body: bytes, **edits: Any) -> bytes:
        """A fork's new prompt or model is meant for the conversation, so an embedding goes out as it is."""
        return body


class OpenAIEmbeddings(_Embeddings):
    name = "openai.embeddings"
    message_fields = ("input",)
    model_in_path = AZURE_DEPLOYMENT

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [Message("user", as_text(item))]

    def parse_reply(self, body: Json) -> Reply:
        usage = body.get("usage") or {}
        vectors = [item["embedding"] for item in body.get("data") or ()]
        return _reply(body, vectors, usage.get("prompt_tokens", usage.get("total_tokens")))


class GeminiEmbeddings(_Embeddings):
    name = "gemini.embeddings"
    message_fields = ("content", "requests")
    model_in_path = gemini.MODEL_IN_PATH

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return gemini.read_content(item if field == "content" else item["content"])

    def parse_reply(self, body: Json) -> Reply:
        items = [body["embedding"]] if "embedding" in body else body.get("embeddings") or []
        tokens = gemini.read_usage(body.get("usageMetadata") or {}).input_tokens
        return _reply(body, [item["values"] for item in items], tokens)

    def write_error(self, status: int, message: str) -> Json:
        return gemini.write_error(status, message)


def _reply(body: Json, vectors: list[list[float] | str], tokens: int | None) -> Reply:
    if not vectors:
        return Reply(Message("assistant"), error=error_in(body))
    # As text, a vector is 32-bit floats in base64.
    first = vectors[0]
    size = len(first.rstrip("=")) * 3 // 16 if isinstance(first, str) else len(first)
    text = f"{len(vectors)} embedding{'s' * (len(vectors) > 1)} of {size} dimensions"
    usage = Usage(tokens, None if tokens is None else 0)
    return Reply(Message("assistant", text), body.get("model"), "stop", usage)

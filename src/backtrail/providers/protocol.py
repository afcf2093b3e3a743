"""What Backtrail needs to know of a model protocol."""

from abc import ABC, abstractmethod
from typing import Any

from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.model.wire import WireResponse

Json = dict[str, Any]


class Protocol(ABC):
    name: str
    message_fields: tuple[str, ...] = ("messages",)
    """The request's fields that hold the conversation, in the order that the model reads them."""
    tools_field = "tools"

    @abstractmethod
    def handles(self, path: str) -> bool:
        """Whether a POST to `path` is a call in this protocol."""

    @abstractmethod
    def read_messages(self, field: str, item: Any) -> list[Message]:
        """The messages in one item of a message field, or in the whole field if that is no list."""

    @abstractmethod
    def read_tools(self, item: Any) -> list[ToolSchema]:
        """The schemas in one item of the tools field."""

    @abstractmethod
    def read_reply(self, body: Json) -> Reply:
        """A plain response body, or what `join` made of a stream. It may be an error's body."""

    def join(self, payloads: list[Json]) -> Json:
        """The plain body that the payloads of a stream, perhaps cut short, add up to."""
        return payloads[-1] if payloads else {}

    def model_in(self, path: str) -> str | None:
        """The model, where the path names it and the body does not."""
        return None

    def body_of(self, response: WireResponse) -> Json:
        payloads = [payload for frame in response.frames if isinstance(payload := frame.payload(), dict)]
        return self.join(payloads) if response.streamed else next(iter(payloads), {})


def error_in(body: Json) -> str | None:
    """The message of an error body, which the major providers all shape alike."""
    error = body.get("error")
    if not error:
        return None
    return str(error.get("message") or error) if isinstance(error, dict) else str(error)

"""What Backtrail needs to know of a model protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps, loads
from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.model.wire import Frame, WireResponse

Json = dict[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What the readers raise on JSON of another shape. Traffic is recorded as it was, however wrong."""


class Protocol(ABC):
    name: str
    message_fields: tuple[str, ...] = ("messages",)
    """The request's fields that hold the conversation, in the order that the model reads them."""
    tools_field = "tools"
    conversational = True
    """False for embeddings, whose input and reply are no part of a run's transcript or answer."""
    model_in_path: str | None = None
    """A pattern for the model's name, where a path can hold it."""
    editable: tuple[str, ...] = ()
    """Which of `system`, `model`, `temperature` and `seed` a request can carry."""
    keeps_instructions = False
    """A request that continues history on the server inherits its system prompt and tools too."""

    @abstractmethod
    def read_messages(self, field: str, item: Any) -> list[Message]:
        """The messages in one item of a message field, or in the whole field if that is no list."""

    @abstractmethod
    def read_tools(self, item: Any) -> list[ToolSchema]:
        """The schemas in one item of the tools field."""

    @abstractmethod
    def parse_reply(self, body: Json) -> Reply:
        """What `read_reply` gives, with each field as the provider sent it."""

    def read_reply(self, body: Json) -> Reply:
        """A plain response body, or what `join` made of a stream. It may be an error's body."""
        # Checked, so that no reader meets a count that is text. Some hosts do send "20" or 20.0.
        return msgspec.convert(msgspec.to_builtins(self.parse_reply(body)), Reply, strict=False)

    def read_params(self, params: Json) -> Json:
        """The request's other fields, with `temperature`, `seed` and `max_tokens` under those names."""
        return params

    def join(self, payloads: list[Json]) -> Json:
        """The plain body that the payloads of a stream, or any stretch of them, add up to.

        It must hold all streamed text, run on: a stream is searched for secrets only if this body has one.
        """
        return payloads[-1] if payloads else {}

    def body_of(self, response: WireResponse) -> Json:
        if response.streamed:
            return self.join([payload for payload in _payloads(response.frames) if isinstance(payload, dict)])
        payload = response.frames[0].payload() if response.frames else None
        return payload if isinstance(payload, dict) else {}

    def model_in(self, path: str) -> str | None:
        """The model, where the path names it."""
        found = re.search(self.model_in_path, path) if self.model_in_path else None
        return found[0] if found else None

    def streams(self, path: str, body: bytes) -> bool:
        """Whether a request asks for a stream."""
        return path.endswith(":streamGenerateContent") or bool(loads(body).get("stream"))

    def continues(self, params: Json) -> str | None:
        """The id of the reply, or of the conversation, whose history the server puts before this request."""
        return None

    def conversation(self, params: Json) -> str | None:
        """The id of the conversation on the server that this request and its reply are added to."""
        return None

    def edit_request(
        self,
        body: bytes,
        *,
        system: str | None = None,
        model: str | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> bytes:
        """`body` with these changes, for `Directive.input`. `route` sees to a model that a path names."""
        given = {"system": system, "model": model, "temperature": temperature, "seed": seed}
        edits = {field: value for field, value in given.items() if value is not None}
        if refused := [field for field in edits if field not in self.editable]:
            raise BacktrailError(f"A model call of the kind {self.name} has no {refused[0]} to change.")
        return dumps(self.edited(loads(body), edits)) if edits else body

    def edited(self, request: Json, edits: Json) -> Json:
        return request | edits

    def route(self, path: str, original: bytes, edited: bytes) -> tuple[str, bytes]:
        """Where an edited request goes, and its body there. A path that names a model takes the new one."""
        if not (self.model_in_path and self.model_in(path)):
            return path, edited
        request = loads(edited)
        if (model := request.pop("model", None)) in (None, loads(original).get("model")):
            return path, edited
        return re.sub(self.model_in_path, lambda _: model.removeprefix("models/"), path), dumps(request)

    def render(self, reply: Reply, *, streamed: bool) -> WireResponse:
        """`reply` as this provider sends one. It gets a fresh id, as does each call that has none."""
        body = self.write_reply(reply)
        if not streamed:
            return _json_response(200, body)
        frames = [Frame(0.0, event) for event in self.write_stream(body)]
        return WireResponse(200, [("content-type", "text/event-stream")], frames, streamed=True)

    def render_error(
        self, status: int, message: str, headers: Iterable[tuple[str, str]] = ()
    ) -> WireResponse:
        """A failure with this HTTP status, as this provider sends one."""
        return _json_response(status, self.write_error(status, message), headers)

    def write_reply(self, reply: Reply) -> Json:
        """The inverse of `read_reply`."""
        raise BacktrailError(f"A model call of the kind {self.name} has no reply that can be replaced.")

    def write_stream(self, body: Json) -> Iterable[str]:
        """The inverse of `join`, as server-sent events."""
        return [sse(body)]

    def write_error(self, status: int, message: str) -> Json:
        kind = "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"error": {"message": message, "type": "server_error" if status >= 500 else kind}}


def error_in(body: Json) -> str | None:
    """The message of an error body, which the major providers all shape alike."""
    error = body.get("error")
    if not error:
        return None
    return str(error.get("message") or error) if isinstance(error, dict) else str(error)


def sse(payload: Json) -> str:
    """One server-sent event, named for its payload's type if that has one."""
    name = f"event: {payload['type']}\n" if "type" in payload else ""
    return f"{name}data: {dumps(payload).decode()}\n\n"


def _payloads(frames: list[Frame]) -> list[Any]:
    """Parsed as one array where each event ends with one line of data, as nearly all do."""
    if frames and not frames[0].text.startswith("{"):
        lines = [data for frame in frames if "{" in (data := frame.text.partition("data:")[2])]
        with suppress(ValueError):
            return list(loads(f"[{','.join(lines)}]"))
    return [frame.payload() for frame in frames]


def _json_response(status: int, body: Json, headers: Iterable[tuple[str, str]] = ()) -> WireResponse:
    frames = [Frame(0.0, dumps(body).decode())]
    return WireResponse(status, [("content-type", "application/json"), *headers], frames)

"""What Backtrail needs to know of a model protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps, loads
from backtrail.model.messages import Message, Reply, ToolSchema, Usage
from backtrail.model.wire import Frame, WireResponse

Json = dict[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What the readers raise on JSON of another shape. Traffic is recorded as it was, however wrong."""

AWS_EVENTS = "application/vnd.amazon.eventstream"
"""Kept as server-sent events, and turned back into Amazon's own framing when it is served."""

_BARE_ERROR = {"message", "code", "type", "object", "param", "request_id"}
_DATA = re.compile(rb"data: ?(\{.*)")


class Protocol(ABC):
    name: str
    message_fields: tuple[str, ...] = ("messages",)
    """The request's fields that hold the conversation, in the order that the model reads them."""
    tools_field = "tools"
    conversational = True
    """False for embeddings and the like, which are no part of a run's transcript or answer."""
    model_in_path: str | None = None
    """A pattern for the model's name, where a path can hold it."""
    editable: tuple[str, ...] = ()
    """Which of `system`, `model`, `temperature` and `seed` a request can carry."""
    keeps_instructions = False
    """A request that continues history on the server inherits its system prompt and tools too."""
    stream_type = "text/event-stream"
    event_type: Any = Json
    """What `join` takes each event as. Where a stream has an event for every token, a struct is quicker."""
    token = re.compile(
        r'"(?:content|reasoning\w*|refusal|transcript|text|thinking|name|data|response)": ?"[^"]'
    )
    """Found in an event that carries text, reasoning or a call. Streams open with events that hold none."""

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

    def read_usage(self, body: Json) -> Usage:
        """The reply's counts, as sent. The recorder calls this for every reply, so it should be quick."""
        return self.parse_reply(body).usage

    def read_params(self, params: Json) -> Json:
        """The request's other fields, with `temperature`, `seed` and `max_tokens` under those names."""
        return params

    def join(self, events: list[Any]) -> Json:
        """The plain body that the events of a stream, which may have been cut short, add up to.

        It must hold all streamed text, run on: a stream is searched for secrets only if this body has one.
        """
        return events[-1] if events else {}

    def body_of(self, response: WireResponse) -> Json:
        return self.parse_body(response.text.encode(), streamed=response.streamed)

    def parse_body(self, data: bytes, *, streamed: bool) -> Json:
        """A plain body, or the one that a stream adds up to. Empty, if it is no JSON object."""
        if streamed:
            return self.join(self._events(data))
        try:
            body = loads(data)
        except ValueError:
            return {}
        if isinstance(body, list):
            # Unless it is asked for events, Gemini streams one JSON array.
            return self.join([msgspec.convert(event, self.event_type) for event in body])
        return body if isinstance(body, dict) else {}

    def _events(self, stream: bytes) -> list[Any]:
        """The JSON objects in a stream of server-sent events or of lines."""
        is_lines = stream.startswith(b"{")
        try:
            return self._decoder.decode_lines(stream if is_lines else b"\n".join(_DATA.findall(stream)))
        except (ValueError, RecursionError):
            # An event is torn or malformed, or spreads its data over several lines.
            texts = re.split("\n" if is_lines else "\n\r?\n", stream.decode(errors="replace"))
            found = (Frame(0.0, text).payload() for text in texts)
            return [msgspec.convert(event, self.event_type) for event in found if isinstance(event, dict)]

    @cached_property
    def _decoder(self) -> "msgspec.json.Decoder[Any]":
        return msgspec.json.Decoder(self.event_type)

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
        return WireResponse(200, [("content-type", self.stream_type)], frames, streamed=True)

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
    """The message of an error body, which most providers shape alike."""
    if error := body.get("error"):
        return str(error.get("message") or error) if isinstance(error, dict) else str(error)
    if "message" in body and body.keys() <= _BARE_ERROR and isinstance(body["message"], str):
        return body["message"]
    # MiniMax's, which comes with HTTP 200.
    if (status := body.get("base_resp")) and status.get("status_code"):
        return str(status.get("status_msg") or status)
    return None


def sse(payload: Json, name: str | None = None) -> str:
    """One server-sent event. By default it is named for its payload's type, if that has one."""
    name = name or payload.get("type")
    return (f"event: {name}\n" if name else "") + f"data: {dumps(payload).decode()}\n\n"


def _json_response(status: int, body: Json, headers: Iterable[tuple[str, str]] = ()) -> WireResponse:
    frames = [Frame(0.0, dumps(body).decode())]
    return WireResponse(status, [("content-type", "application/json"), *headers], frames)

"""What an HTTP request is to Backtrail: a model call, another call that replay serves, or neither."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import DecodeError, Raw

from backtrail import values
from backtrail.capture import unfit
from backtrail.capture.uploads import describe_body
from backtrail.jsontext import loads
from backtrail.providers import protocol_for
from backtrail.providers.protocol import Protocol
from backtrail.record.context import Scope
from backtrail.record.pieces import split_object
from backtrail.record.seam import Call

_TELEMETRY_PATHS = (
    "/v1/traces",
    "/v1/logs",
    "/v1/metrics",
    "/traces/ingest",
    "/api/public/ingestion",
    "/runs/multipart",
    "/runs/batch",
)
_MCP_HANDSHAKE = ("initialize", "notifications/initialized", "server/discover")


class Request(NamedTuple):
    method: str
    host: str
    path: str
    query: str
    headers: Mapping[str, str]
    """By lower-case name."""
    body: bytes | None
    """`None` if it is a stream, which only the client may read."""
    timeout_s: float | None

    @property
    def is_telemetry(self) -> bool:
        """Telemetry never repeats itself, and a program does not depend on the answer."""
        return self.method == "POST" and self.path.endswith(_TELEMETRY_PATHS)


class HttpCall(Call):
    """A model call if it has a `protocol`, and otherwise a call that is served but is no step."""

    def __init__(
        self,
        scope: Scope,
        name: str,
        payload: bytes,
        attrs: dict[str, Any],
        protocol: Protocol | None = None,
        fields: dict[str, Raw] | None = None,
    ) -> None:
        super().__init__(scope, "llm" if protocol else "io", name, payload, attrs)
        self.protocol = protocol
        self.fields = fields
        self.refused = False
        """The latest attempt failed before the program had any of an answer, so that it can be retried."""

    def request_fields(self) -> dict[str, Raw]:
        return self.fields or split_object(self.payload)

    def repeats(self, other: Call) -> bool:
        return self._identity(self) == self._identity(other)

    @staticmethod
    def _identity(call: Call) -> tuple[object, ...]:
        return call.payload, call.name, call.parent.span_id, call.attrs["host"], call.attrs["path"]


def model_call(scope: Scope, request: Request) -> HttpCall | None:
    protocol = protocol_for(request.method, request.path)
    if protocol is None or not request.body:
        return None
    try:
        fields = split_object(request.body)
    except (DecodeError, RecursionError, UnicodeDecodeError):
        return None
    name = fields.get("model") and loads(fields["model"])
    name = str(name) if name else protocol.model_in(request.path)
    # Other services have `/messages` and `/responses` too. Only a local chat server needs no model's name.
    if name is None and not (protocol.name == "openai.chat" and "messages" in fields):
        return None
    attrs = {"protocol": protocol.name, **_labels(scope, request)}
    return HttpCall(scope, name or "model", request.body, attrs, protocol, fields)


def other_call(scope: Scope, request: Request) -> HttpCall | None:
    """Inside a step there is none: replay skips whatever a step contains."""
    if scope.within is not None:
        return None
    if "upgrade" in request.headers:
        unfit.note_websocket(scope, request.path)
        return None
    body = request.body and describe_body(request.body)
    is_handshake = isinstance(body, dict) and body.get("method") in _MCP_HANDSHAKE
    if "mcp-protocol-version" in request.headers and not is_handshake:
        # The MCP session above records these, without the request numbers that a replay would shift.
        return None
    attrs = _labels(scope, request)
    payload = values.dump({"query": request.query, "body": body or None})
    return HttpCall(scope, f"{request.method} {attrs['path']}", payload, attrs)


def _labels(scope: Scope, request: Request) -> dict[str, Any]:
    path = scope.recorder.content.redactor.label(request.path)
    attrs: dict[str, Any] = {"method": request.method, "host": request.host, "path": path}
    if request.timeout_s is not None:
        attrs["timeout_s"] = request.timeout_s
    return attrs

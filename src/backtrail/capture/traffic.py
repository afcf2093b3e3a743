"""What an HTTP request is to Backtrail: a model call, another call that replay serves, or neither."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from backtrail import values
from backtrail.capture import unfit
from backtrail.jsontext import loads_or_text
from backtrail.providers import protocol_for
from backtrail.record.context import Scope
from backtrail.record.pieces import split_object
from backtrail.record.seam import Call
from backtrail.redact import Redactor

_UPLOAD_PATHS = (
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
    def is_upload(self) -> bool:
        """Telemetry never repeats itself, and a program does not depend on the answer."""
        return self.method == "POST" and self.path.endswith(_UPLOAD_PATHS)


def model_call(scope: Scope, request: Request) -> Call | None:
    protocol = protocol_for(request.method, request.path)
    if protocol is None or not request.body:
        return None
    try:
        fields = split_object(request.body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    name = str(loads_or_text(bytes(fields["model"]).decode())) if "model" in fields else None
    name = name or protocol.model_in(request.path)
    # Other services have `/messages` and `/responses` too. Only a local chat server needs no model's name.
    if name is None and not (protocol.name == "openai.chat" and "messages" in fields):
        return None
    return Call(
        scope, "llm", name or "model", request.body, {"protocol": protocol.name, **_labels(scope, request)}
    )


def other_call(scope: Scope, request: Request) -> Call | None:
    """Inside a step there is none: replay skips whatever a step contains."""
    if scope.within is not None:
        return None
    if "upgrade" in request.headers:
        unfit.note_websocket(scope, request.path)
        return None
    body = request.body and loads_or_text(request.body.decode(errors="backslashreplace"))
    is_handshake = isinstance(body, dict) and body.get("method") in _MCP_HANDSHAKE
    if "mcp-protocol-version" in request.headers and not is_handshake:
        # The MCP session above records these, without the request numbers that a replay would shift.
        return None
    attrs = _labels(scope, request)
    payload = values.dump({"query": request.query, "body": body or None})
    return Call(scope, "io", f"{request.method} {attrs['path']}", payload, attrs)


def _labels(scope: Scope, request: Request) -> dict[str, Any]:
    path = _redacted(request.path, scope.recorder.content.redactor)
    attrs: dict[str, Any] = {"method": request.method, "host": request.host, "path": path}
    if request.timeout_s is not None:
        attrs["timeout_s"] = request.timeout_s
    if request.headers.get("x-stainless-retry-count", "0") != "0":
        attrs["sdk_retry"] = True
    return attrs


@lru_cache(maxsize=256)
def _redacted(path: str, redactor: Redactor) -> str:
    return redactor.text(path)

"""One HTTP attempt at the seam, whichever client library makes it."""

import atexit
import binascii
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import msgspec

from backtrail import values
from backtrail.capture.frames import Chunk, to_frames
from backtrail.jsontext import dumps, loads, loads_or_text
from backtrail.model.events import as_body
from backtrail.model.messages import Message, Reply, ToolCall
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS, protocol_for
from backtrail.record import failures
from backtrail.record.context import Scope, current_scope
from backtrail.record.pieces import split_object
from backtrail.record.seam import Call, Directive

MAX_BODY_BYTES = 64 * 2**20

_UPLOAD_PATHS = (
    "/v1/traces",
    "/v1/logs",
    "/v1/metrics",
    "/traces/ingest",
    "/api/public/ingestion",
    "/runs/multipart",
    "/runs/batch",
)
_STREAM_TYPES = ("text/event-stream", "application/x-ndjson")
_DROPPED_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "set-cookie")
_SECRET_HEADER_WORDS = ("auth", "key", "secret", "session", "signature", "token")

_last_failed: ContextVar[Call | None] = ContextVar("backtrail_last_failed", default=None)
_open: "weakref.WeakSet[Exchange]" = weakref.WeakSet()

Decode = Callable[[list[Chunk]], Iterable[Chunk]]


class Request(NamedTuple):
    method: str
    host: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes | None
    """`None` if it is a stream, which only the client may read."""
    timeout_s: float | None


def empty_success(request: Request) -> WireResponse | None:
    """The answer to a telemetry upload in a run that is offline."""
    if request.path.endswith(_UPLOAD_PATHS) and (scope := current_scope()) and scope.recorder.offline:
        return WireResponse(200, [], [])
    return None


def open_exchange(request: Request) -> "Exchange | None":
    """Begin an attempt, or answer `None` for a request that is not recorded."""
    if request.path.endswith(_UPLOAD_PATHS) or (scope := current_scope()) is None or scope.transporting:
        return None
    try:
        call = _model_call(scope, request) or _other_call(scope, request)
    except Exception as error:
        scope.recorder.swallow(error)
        return None
    if call is None:
        return None
    if (failed := _last_failed.get()) is not None:
        _last_failed.set(None)
        # The same request, straight after it failed, is a retry: an SDK's, tenacity's or a plain loop's.
        if (failed.payload, failed.name, failed.parent.span_id) == (call.payload, call.name, scope.span_id):
            call, failed.attrs = failed, call.attrs
    return Exchange(call)


def _model_call(scope: Scope, request: Request) -> Call | None:
    protocol = protocol_for(request.method, request.path)
    if protocol is None or request.body is None:
        return None
    try:
        model = split_object(request.body).get("model")
    except msgspec.DecodeError:
        return None
    name = str(loads(model)) if model else protocol.model_in(request.path) or "model"
    attrs = {"protocol": protocol.name, **_labels(scope, request)}
    return Call(scope, "llm", name, request.body, attrs)


def _other_call(scope: Scope, request: Request) -> Call | None:
    if scope.within is not None:
        return None
    body = request.body and loads_or_text(request.body.decode(errors="backslashreplace"))
    attrs = _labels(scope, request)
    payload = values.dump({"query": request.query, "body": body or None})
    return Call(scope, "io", f"{request.method} {attrs['path']}", payload, attrs)


def _labels(scope: Scope, request: Request) -> dict[str, Any]:
    path = scope.recorder.content.redactor.text(request.path)
    attrs: dict[str, Any] = {"method": request.method, "host": request.host, "path": path}
    if request.timeout_s is not None:
        attrs["timeout_s"] = request.timeout_s
    if request.headers.get("x-stainless-retry-count", "0") != "0":
        attrs["sdk_retry"] = True
    return attrs


class Exchange:
    """Call `respond`, `feed` each chunk, then `close`; or `serve`; or `fail`."""

    def __init__(self, call: Call) -> None:
        self.call = call
        call.scope.transporting = True
        self.directive: Directive | None = call.begin()
        self._started = time.perf_counter()
        self._chunks: list[Chunk] = []
        self._size = 0
        self._closed = True

    def fail(self, error: BaseException) -> None:
        """No response came."""
        _last_failed.set(self.call)
        self.call.fail(error)

    def respond(self, status: int, headers: Iterable[tuple[str, str]], decode: Decode | None = None) -> None:
        """The headers came. `decode` undoes the body's content encoding."""
        self._response = WireResponse(status, [header for header in headers if _is_kept(header[0])], [])
        self._response.streamed = (self._response.header("content-type") or "").startswith(_STREAM_TYPES)
        self._decode, self._closed = decode, False
        _open.add(self)
        if status >= 400:
            _last_failed.set(self.call)

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= MAX_BODY_BYTES:
            self._chunks.append(Chunk((time.perf_counter() - self._started) * 1000, data))

    def take(self) -> WireResponse:
        """The response so far. Nothing is written until `respond` is called again."""
        self._closed = True
        chunks, self._chunks = self._chunks, []
        return to_frames(self._response, self._decode(chunks) if self._decode else chunks)

    def close(self, *, complete: bool = False, error: BaseException | None = None) -> None:
        """The body ended, broke, or was left. Only the first call counts."""
        if self._closed:
            return
        try:
            self._write(self.take(), complete, error)
        except Exception as bug:
            self.call.recorder.swallow(bug)

    def _write(self, response: WireResponse, complete: bool, error: BaseException | None) -> None:
        call, content = self.call, self.call.recorder.content
        attrs: dict[str, Any] = {"http_status": response.status}
        metrics: dict[str, Any] = {}
        reply, assembled = None, b""
        if protocol := PROTOCOLS.get(call.attrs.get("protocol", "")):
            body = protocol.body_of(response)
            reply, assembled = protocol.read_reply(body), dumps(body) if response.streamed else b""
            metrics = msgspec.to_builtins(reply.usage)
            call.recorder.totals.update(metrics)
            # SDKs close a stream at its last event, without reading on to the end.
            complete = reply.finish_reason is not None if response.streamed else complete
            if response.streamed and response.frames:
                metrics["first_token_ms"] = next(
                    (f.ms for f in response.frames if f.payload()), response.frames[0].ms
                )
        if error is not None:
            attrs |= {"status": failures.status_of(error), "error_type": type(error).__name__}
            response.broken_by = values.encode(error)
        elif response.status >= 400 or (reply and reply.error):
            attrs |= {
                "status": "error",
                "error_type": f"HTTP {response.status}" if response.status >= 400 else "APIError",
            }
        if not complete and response.status < 400:
            attrs["incomplete"] = True
        if self._size > MAX_BODY_BYTES:
            attrs["oversized"] = True
        if content.mode == "full":
            if response.streamed:
                response.frames = content.redactor.stream(response.frames, assembled)
            call.finish(attrs | {"body": "wire"}, metrics, content.keep(dumps(response)))
        elif reply is not None:
            kept = (
                content.keep(dumps(reply)) if content.mode == "preview" else as_body(_without_content(reply))
            )
            call.finish(attrs | {"body": "reply"}, metrics, kept)
        else:
            call.finish(attrs, metrics, as_body(None))

    def __del__(self) -> None:
        if hasattr(self, "_closed"):
            self.close()


def served_chunks(response: WireResponse) -> Iterable[bytes]:
    """The body of a response that a director supplied, ending as the recorded one did."""
    for frame in response.frames:
        yield binascii.a2b_base64(frame.text) if response.binary else frame.text.encode()
    if response.broken_by is not None:
        raise values.restore(response.broken_by)


def _without_content(reply: Reply) -> Reply:
    calls = [ToolCall(call.name, {}, call.id) for call in reply.message.tool_calls]
    return msgspec.structs.replace(reply, message=Message("assistant", tool_calls=calls), error=None)


def _is_kept(header: str) -> bool:
    name = header.lower()
    secret = "ratelimit" not in name and any(word in name for word in _SECRET_HEADER_WORDS)
    return not secret and name not in _DROPPED_HEADERS


@atexit.register
def _close_abandoned() -> None:
    for exchange in list(_open):
        exchange.close()

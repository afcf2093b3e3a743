"""The OTLP/HTTP receiver. It answers 200 only once what it was sent is durable."""

from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from backtrail.formats.intake import Intake
from backtrail.formats.limits import MAX_RECORDS, TooLargeError, check_parts, checked_json
from backtrail.formats.traces import otlp, otlp_json
from backtrail.record.content import Content
from backtrail.server.bodies import Uploads
from backtrail.server.replies import JSON, PROTOBUF, media_type_of, success
from backtrail.workspace import Workspace

_READERS = {"traces": otlp.read_traces, "logs": otlp.read_logs}
_REJECTED_KEYS = {"traces": "rejectedSpans", "logs": "rejectedLogRecords"}
_SPAN_STARTS = ("span.start", "llm.request", "tool.call.start")


class Receiver:
    def __init__(self, workspace: Workspace, uploads: Uploads) -> None:
        self._workspace = workspace
        self._uploads = uploads
        self._content = Content(workspace.settings)
        self.stored_spans = 0
        self.rejected_records = 0

    def routes(self) -> list[Route]:
        paths = {"/v1/traces": "traces", "/v1/logs": "logs", "/api/public/otel/v1/traces": "traces"}
        routes = [Route(path, partial(self._receive, kind), methods=["POST"]) for path, kind in paths.items()]
        return [*routes, Route("/v1/metrics", self._discard, methods=["POST"])]

    async def _receive(self, signal: str, request: Request) -> Response:
        if (media_type := media_type_of(request)) not in (PROTOBUF, JSON):
            raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
        rejected = await self._uploads.handle(request, partial(self._store, signal, media_type))
        return success(request, _REJECTED_KEYS[signal], len(rejected), rejected[0] if rejected else "")

    async def _discard(self, request: Request) -> Response:
        """SDKs send metrics to the same address as traces, and would log an error every minute."""
        return success(request, "rejectedDataPoints", 0, "")

    def _store(self, signal: str, media_type: str, body: bytes) -> list[str]:
        """Returns why each record that was left out was."""
        rejected: list[str] = []
        intake = Intake(self._content, "received", lambda _, cause: rejected.append(cause))
        try:
            batches = _READERS[signal](_decode(signal, media_type, body), intake)
        except TooLargeError as error:
            raise HTTPException(413, f"The body is too large: {error}. Send smaller batches.") from None
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The body is not an OTLP request: {error}.") from None
        if events := [event for batch in batches for event in batch]:
            added = self._workspace.receive(events)
            self.stored_spans += sum(event.type in _SPAN_STARTS for event in added.events)
        self.rejected_records += len(rejected)
        return rejected


def _decode(signal: str, media_type: str, body: bytes) -> Any:
    check_parts(body, is_json=media_type == JSON)
    if media_type == JSON:
        request = otlp_json.decode(checked_json(body or b"{}"))
    else:
        request = otlp.decode_protobuf(body, signal)
    if otlp.count_records(request, signal) > MAX_RECORDS:
        raise TooLargeError(f"it has over {MAX_RECORDS:,} records")
    return request

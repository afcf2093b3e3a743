"""OTLP export requests, in JSON or protobuf."""

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Raw

from backtrail.formats.intake import LAST_SECOND, Intake, digest
from backtrail.formats.limits import embedded
from backtrail.formats.traces import names, otlp_json
from backtrail.formats.traces.events import from_logs, from_spans
from backtrail.formats.traces.span import Attributes, ForeignSpan, LogRecord, Moment
from backtrail.jsontext import dumps
from backtrail.model.events import Event

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_PARENT_IS_REMOTE = 0x200
_GEN_AI_EVENTS = {*names.MESSAGE_EVENTS, *names.DETAILS_EVENTS, names.CHOICE_EVENT, names.SCORE_EVENT}


def read(data: Raw, intake: Intake) -> list[list[Event]]:
    request = otlp_json.decode(data)
    return read_traces(request, intake) + read_logs(request, intake)


def read_protobuf(data: Raw, intake: Intake) -> list[list[Event]]:
    """A message in a file does not say which signal it holds, but only a span has an id in field 1."""
    try:
        request = decode_protobuf(bytes(data), "traces")
        spans = (span for scope in _scopes(request, "traces") for span in scope.spans)
        if any(span.trace_id for span in spans):
            return read_traces(request, intake)
    except ValueError:
        pass
    return read_logs(decode_protobuf(bytes(data), "logs"), intake)


def decode_protobuf(data: bytes, signal: str) -> Any:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        return (TracesData if signal == "traces" else LogsData).FromString(data)
    except DecodeError:
        raise ValueError("this is not OTLP protobuf, or it is cut short or nested too deeply") from None


def count_records(request: Any, signal: str) -> int:
    scopes = _scopes(request, signal)
    return sum(len(scope.spans if signal == "traces" else scope.log_records) for scope in scopes)


def _scopes(request: Any, signal: str) -> Iterator[Any]:
    if signal == "traces":
        return (scope for part in request.resource_spans for scope in part.scope_spans)
    return (scope for part in request.resource_logs for scope in part.scope_logs)


def read_traces(request: Any, intake: Intake) -> list[list[Event]]:
    return from_spans(_spans(request, intake), "otlp", intake)


def read_logs(request: Any, intake: Intake) -> list[list[Event]]:
    return from_logs(_log_records(request, intake), intake)


def _spans(request: Any, intake: Intake) -> Iterator[ForeignSpan]:
    for part in request.resource_spans:
        resource = _attributes(part.resource.attributes)
        for scope in part.scope_spans:
            scope_name = scope.scope.name
            for span in scope.spans:
                try:
                    yield _span(span, resource, scope_name)
                except ValueError as error:
                    intake.skip(str(error))


def _span(span: Any, resource: Attributes, scope: str) -> ForeignSpan:
    trace_id, span_id = _id(span.trace_id, 16), _id(span.span_id, 8)
    if not trace_id or not span_id:
        raise ValueError("a span has no valid trace id or span id")
    started_at, ended_at = _seconds(span.start_time_unix_nano), _seconds(span.end_time_unix_nano)
    attributes = _attributes(span.attributes)
    if span.links:
        attributes["otel.links"] = [
            {"trace_id": _id(link.trace_id, 16), "span_id": _id(link.span_id, 8)} for link in span.links
        ]
    if span.flags & _PARENT_IS_REMOTE:
        attributes["otel.parent_is_remote"] = True
    status = span.status
    return ForeignSpan(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=_id(span.parent_span_id, 8) or None,
        name=span.name,
        started_at=started_at or ended_at,
        ended_at=ended_at or None,
        attributes=attributes,
        resource=resource,
        scope=scope,
        error=status.message if status.code in _ERROR_CODES else None,
        moments=[
            Moment(event.name, _seconds(event.time_unix_nano) or started_at, _attributes(event.attributes))
            for event in span.events
        ],
        dropped_attributes=span.dropped_attributes_count,
    )


def _log_records(request: Any, intake: Intake) -> Iterator[LogRecord]:
    for part in request.resource_logs:
        resource = _attributes(part.resource.attributes)
        for record in (record for scope in part.scope_logs for record in scope.log_records):
            attributes = _attributes(record.attributes)
            name = record.event_name or str(attributes.pop("event.name", ""))
            if name not in _GEN_AI_EVENTS:
                continue
            if isinstance(body := embedded(_value(record.body)), dict):
                attributes |= body
            ts = _seconds(record.time_unix_nano or record.observed_time_unix_nano)
            trace_id = _id(record.trace_id, 16)
            if not trace_id and name in names.DETAILS_EVENTS:
                trace_id = digest(dumps([ts, attributes.get("gen_ai.response.id")]), 32)
            if not trace_id:
                intake.skip(f"a {name} event belongs to no trace")
                continue
            moment = Moment(name, ts, attributes)
            yield LogRecord(
                trace_id=trace_id, span_id=_id(record.span_id, 8), moment=moment, resource=resource
            )


def _id(value: bytes | str, size: int) -> str:
    """As hex, or empty if it is not valid. The specification says hex, but protobuf's tools write base64."""
    if isinstance(value, str):
        try:
            value = bytes.fromhex(value) if len(value) == size * 2 else base64.b64decode(value, validate=True)
        except ValueError:
            return ""
    return value.hex() if len(value) == size and any(value) else ""


def _seconds(nanoseconds: int) -> float:
    return nanoseconds / 1e9 if 0 <= nanoseconds < LAST_SECOND * 10**9 else 0


def _attributes(pairs: Iterable[Any]) -> Attributes:
    return {pair.key: pair.value.string_value or _value(pair.value) for pair in pairs}


def _value(holder: Any) -> Any:
    if (field := holder.WhichOneof("value")) is None:
        return None
    value = getattr(holder, field)
    if field == "array_value":
        return [_value(item) for item in value.values]
    if field == "kvlist_value":
        return _attributes(value.values)
    if isinstance(value, bytes):
        return _as_text(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _as_text(data: bytes) -> str:
    """Text stays readable, since redaction cannot see into base64."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return base64.b64encode(data).decode()

"""Spans as OTLP export requests."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from backtrail.formats.intake import LAST_SECOND
from backtrail.formats.traces.otlp_json import camel
from backtrail.formats.traces.span import Attributes, ForeignSpan
from backtrail.jsontext import as_text, dumps

_REQUEST_CHARS = 3 * 2**20
_CHARS_PER_SPAN = 1000
_INTERNAL, _CLIENT = 1, 3
_ERROR = 2


def in_requests(spans: Iterable[ForeignSpan]) -> Iterator[list[ForeignSpan]]:
    """Groups of a size that receivers take. A span is never cut, however large."""
    group: list[ForeignSpan] = []
    size = 0
    for span in spans:
        own = _CHARS_PER_SPAN + sum(
            len(value) for value in span.attributes.values() if isinstance(value, str)
        )
        if group and size + own > _REQUEST_CHARS:
            yield group
            group, size = [], 0
        group.append(span)
        size += own
    if group:
        yield group


def as_json(spans: list[ForeignSpan]) -> bytes:
    return dumps(_Encoder(key=camel, id=str, int64=str).request(spans))


def as_protobuf(spans: list[ForeignSpan]) -> bytes:
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    return TracesData(**_Encoder(key=str, id=bytes.fromhex, int64=int).request(spans)).SerializeToString()


class _Encoder:
    """The two encodings differ only in how they write keys, ids and 64-bit integers."""

    def __init__(
        self, key: Callable[[str], str], id: Callable[[str], Any], int64: Callable[[int], Any]
    ) -> None:
        self._key = key
        self._id = id
        self._int64 = int64

    def request(self, spans: list[ForeignSpan]) -> dict[str, Any]:
        return self._object(
            resource_spans=[
                self._object(
                    resource={"attributes": self._pairs(resource)},
                    scope_spans=[{"scope": {"name": scope}, "spans": [*map(self._span, group)]}],
                )
                for (resource, scope), group in groupby(spans, attrgetter("resource", "scope"))
            ]
        )

    def _span(self, span: ForeignSpan) -> dict[str, Any]:
        return self._object(
            trace_id=self._id(span.trace_id),
            span_id=self._id(span.span_id),
            parent_span_id=self._id(span.parent_id) if span.parent_id else None,
            name=span.name,
            kind=_CLIENT if "gen_ai.request.model" in span.attributes else _INTERNAL,
            start_time_unix_nano=self._time(span.started_at),
            end_time_unix_nano=self._time(span.ended_at or span.started_at),
            attributes=self._pairs(span.attributes),
            events=[
                self._object(
                    name=m.name, time_unix_nano=self._time(m.ts), attributes=self._pairs(m.attributes)
                )
                for m in span.moments
            ],
            status={} if span.error is None else {"code": _ERROR, "message": span.error},
        )

    def _pairs(self, attributes: Attributes) -> list[dict[str, Any]]:
        return [{"key": key, "value": self._value(v)} for key, v in attributes.items() if v is not None]

    def _value(self, value: Any) -> dict[str, Any]:
        match value:
            case bool():
                return self._object(bool_value=value)
            case int() if abs(value) < 2**63:
                return self._object(int_value=self._int64(value))
            case float():
                return self._object(double_value=value)
            case list() if all(isinstance(item, str) for item in value):
                return self._object(array_value={"values": [*map(self._value, value)]})
        return self._object(string_value=as_text(value))

    def _time(self, seconds: float) -> Any:
        return self._int64(round(min(max(seconds, 0), LAST_SECOND) * 1e6) * 1000)

    def _object(self, **fields: Any) -> dict[str, Any]:
        return {self._key(name): value for name, value in fields.items() if value is not None}

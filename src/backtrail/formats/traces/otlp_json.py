"""OTLP's JSON encoding. The fields are named as protobuf's classes name them, so one reader serves both."""

from contextlib import suppress
from typing import Any

import msgspec

from backtrail.formats.limits import check_depth, parse_json


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None
    bytes_value: bytes | None = None

    def WhichOneof(self, _: str) -> str | None:
        return next((field for field in self.__struct_fields__ if getattr(self, field) is not None), None)


class _Array(_Message):
    values: list[_Value] = []


class _Pair(_Message):
    key: str = ""
    value: _Value = msgspec.field(default_factory=_Value)


class _Pairs(_Message):
    values: list[_Pair] = []


class _Described(_Message):
    attributes: list[_Pair] = []
    dropped_attributes_count: int = 0


class _Named(_Described):
    name: str = ""


class _Event(_Named):
    time_unix_nano: int = 0


class _Link(_Described):
    trace_id: str = ""
    span_id: str = ""


class _Status(_Message):
    code: int | str = 0
    message: str = ""


class _Span(_Link):
    parent_span_id: str = ""
    flags: int = 0
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: list[_Event] = []
    links: list[_Link] = []
    status: _Status = msgspec.field(default_factory=_Status)


class _LogRecord(_Link):
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    event_name: str = ""
    body: _Value = msgspec.field(default_factory=_Value)


class _Scope(_Message):
    scope: _Named = msgspec.field(default_factory=_Named)
    spans: list[_Span] = []
    log_records: list[_LogRecord] = []


class _Resource(_Message):
    resource: _Described = msgspec.field(default_factory=_Described)
    scope_spans: list[_Scope] = []
    scope_logs: list[_Scope] = []


class Request(_Message):
    resource_spans: list[_Resource] = []
    resource_logs: list[_Resource] = []


_decode_directly = msgspec.json.Decoder(Request, strict=False).decode


def parse(data: bytes) -> Request:
    """What keeps to the specification is read in one step, in half the memory."""
    check_depth(data)
    with suppress(ValueError):
        if (request := _decode_directly(data)).resource_spans or request.resource_logs:
            return request
    return decode(parse_json(data))


def decode(document: Any) -> Request:
    """Raises `ValueError` with the path of the first field that is wrong."""
    if isinstance(document, dict) and not document.keys().isdisjoint(("resource_spans", "resource_logs")):
        document = _as_specified(document)
    try:
        return msgspec.convert(document, Request, strict=False)
    except msgspec.ValidationError:
        return msgspec.convert(_as_specified(document), Request, strict=False)


def _as_specified(node: Any) -> Any:
    """Protobuf's JSON also allows `snake_case` keys, and null for any default."""
    if isinstance(node, list):
        return [_as_specified(item) for item in node]
    if isinstance(node, dict):
        return {camel(key): _as_specified(value) for key, value in node.items() if value is not None}
    return node


def camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)

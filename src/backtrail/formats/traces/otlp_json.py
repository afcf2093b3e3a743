"""OTLP's JSON encoding. The fields are named as protobuf's classes name them, so one reader serves both."""

import re
from contextlib import suppress

import msgspec


class _Message(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class _Value(_Message, frozen=True):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None
    bytes_value: bytes | None = None

    def WhichOneof(self, _: str) -> str | None:
        return next((field for field in self.__struct_fields__ if getattr(self, field) is not None), None)


class _Array(_Message, frozen=True):
    values: tuple[_Value, ...] = ()


class _Pair(_Message, frozen=True):
    key: str = ""
    value: _Value = _Value()


class _Pairs(_Message, frozen=True):
    values: tuple[_Pair, ...] = ()


class _Described(_Message, frozen=True):
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: int = 0


class _Named(_Described, frozen=True):
    name: str = ""


class _Event(_Named, frozen=True):
    time_unix_nano: int = 0


class _Link(_Described, frozen=True):
    trace_id: str = ""
    span_id: str = ""


class _Status(_Message, frozen=True):
    code: int | str = 0
    message: str = ""


class _Span(_Link, frozen=True):
    parent_span_id: str = ""
    flags: int = 0
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: tuple[_Event, ...] = ()
    links: tuple[_Link, ...] = ()
    status: _Status = _Status()


class _LogRecord(_Link, frozen=True):
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    event_name: str = ""
    body: _Value = _Value()


class _Scope(_Message, frozen=True):
    scope: _Named = _Named()
    spans: tuple[_Span, ...] = ()
    log_records: tuple[_LogRecord, ...] = ()


class _Resource(_Message, frozen=True):
    resource: _Described = _Described()
    scope_spans: tuple[_Scope, ...] = ()
    scope_logs: tuple[_Scope, ...] = ()


class Request(_Message, frozen=True):
    resource_spans: tuple[_Resource, ...] = ()
    resource_logs: tuple[_Resource, ...] = ()


def camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


_decode = msgspec.json.Decoder(Request, strict=False).decode
_TWO_WORD_FIELDS = {
    field
    for shape in (Request, _Resource, _Scope, _Span, _LogRecord, _Value)
    for field in shape.__struct_fields__
    if "_" in field
}
# OTLP has no keys but its own, and within a string each quote follows a backslash.
_END_OF_NULL_KEY = re.compile(rb'"(?<=\w")(?=\s*:\s*null)')


def decode(data: msgspec.Raw) -> Request:
    """Raises `ValueError` with the path of the first field that is wrong."""
    with suppress(msgspec.ValidationError):
        if (request := _decode(data)).resource_spans or request.resource_logs:
            return request
    return _decode(_as_specified(bytes(data)))


def _as_specified(text: bytes) -> bytes:
    """Protobuf's JSON also allows `snake_case` keys, and null for any default, whose key becomes unknown."""
    for field in _TWO_WORD_FIELDS:
        text = text.replace(f'"{field}":'.encode(), f'"{camel(field)}":'.encode())
    return _END_OF_NULL_KEY.sub(b'?"', text)

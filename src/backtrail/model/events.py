"""Events, and the versioned JSON Lines form that journals, exports and test recordings share."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps, loads

FORMAT_VERSION = 1
HEADER_LINE = b'{"format":"backtrail","version":%d}\n' % FORMAT_VERSION
NO_BODY = msgspec.Raw(b"null")

CallKind = Literal["llm", "tool", "io"]
"""`io` is a call that is recorded and served but is no step: plain HTTP, or an MCP tool list."""


class CallEvents(NamedTuple):
    start: str
    end: str
    error: str


CALL_EVENTS: dict[CallKind, CallEvents] = {
    "llm": CallEvents("llm.request", "llm.response", "llm.error"),
    "tool": CallEvents("tool.call.start", "tool.call.end", "tool.call.error"),
    "io": CallEvents("io.request", "io.response", "io.error"),
}


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    ts: float
    """Seconds since the epoch."""
    run_id: str
    trace_id: str
    span_id: str
    """The step or span that this event starts, ends or happens in."""
    parent_id: str | None
    type: str
    attrs: dict[str, Any] = {}
    """Labels that explain."""
    metrics: dict[str, float | int] = {}
    """Numbers that add up."""
    body: msgspec.Raw = NO_BODY
    """Redacted content, parsed only by the readers that need it."""

    def read_body(self) -> Any:
        return loads(self.body)


class _Header(msgspec.Struct):
    format: Literal["backtrail"]
    version: int


decode_event = msgspec.json.Decoder(Event).decode
decode_events = msgspec.json.Decoder(Event).decode_lines
encode_events = msgspec.json.Encoder().encode_lines


def check_header(line: bytes, source: str) -> None:
    """Raise unless `line` opens a file in a format version that this release reads."""
    try:
        header = msgspec.json.decode(line, type=_Header)
    except msgspec.DecodeError:
        raise BacktrailError(f"{source} does not start with a Backtrail header line.") from None
    if header.version > FORMAT_VERSION:
        raise BacktrailError(
            f"{source} has format version {header.version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Backtrail to open it."
        )


def read_events(lines: Iterable[bytes], damaged: list[int]) -> Iterator[Event]:
    """The events of `lines`. The index of each line that is no event is added to `damaged`."""
    for index, line in enumerate(lines):
        try:
            yield decode_event(line)
        except (ValueError, RecursionError):
            if line.strip():
                damaged.append(index)


def as_body(value: Any) -> msgspec.Raw:
    return msgspec.Raw(dumps(value))

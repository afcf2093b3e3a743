"""A span and a log record, apart from how they were encoded."""

from typing import Any

import msgspec

Attributes = dict[str, Any]


class Moment(msgspec.Struct):
    """An event of a span."""

    name: str
    ts: float
    attributes: Attributes


class ForeignSpan(msgspec.Struct, kw_only=True):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    started_at: float
    ended_at: float | None
    attributes: Attributes
    resource: Attributes = {}
    scope: str = ""
    error: str | None = None
    """The message of a status that says "error". It may be empty."""
    moments: list[Moment] = []
    dropped_attributes: int = 0


class LogRecord(msgspec.Struct, kw_only=True):
    trace_id: str
    span_id: str
    moment: Moment
    resource: Attributes = {}

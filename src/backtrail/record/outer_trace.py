"""The trace that the application is already in, which a new run joins."""

import os
import re
import sys
from typing import NamedTuple

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


class OuterTrace(NamedTuple):
    trace_id: str
    span_id: str


def outer_trace() -> OuterTrace | None:
    """OpenTelemetry's current span, or else the one that started this process and set `TRACEPARENT`."""
    # An application that has not imported OpenTelemetry has no span, and need not pay for the import.
    if get_current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None):
        context = get_current_span().get_span_context()
        if context.is_valid:
            return OuterTrace(f"{context.trace_id:032x}", f"{context.span_id:016x}")
    inherited = _TRACEPARENT.match(os.environ.get("TRACEPARENT", ""))
    return OuterTrace(*inherited.groups()) if inherited else None

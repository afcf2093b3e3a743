"""What a machine and the server agree on. A shipment is a journal of several runs, in gzip."""

from pathlib import Path
from typing import Annotated

import msgspec
from xxhash import xxh3_64_hexdigest

from backtrail.model.events import Event
from backtrail.store.machine import machine_id

SHIP_PATH = "/v1/journal"
PULL_PATH = "/api/journal/"
MEDIA_TYPE = "application/jsonl"
SENDER_HEADER = "backtrail-sender"

BATCH_BYTES = 4 * 2**20
"""Of a shipment's events. A larger event travels alone."""
MAX_EVENT_BYTES = 60 * 2**20

_Total = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Sender(msgspec.Struct):
    """The data folder that ships, and what it has lost since it was made. As JSON, in a header."""

    folder: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{0,16}\Z")] = ""
    dropped_runs: _Total = 0
    """At the cap, during outages."""
    lost_calls: _Total = 0
    """To a full disk."""


class Receipt(msgspec.Struct):
    """Sent once a shipment is durable. Nothing else counts as delivery: a proxy's page is a 200 too."""

    events: int
    """Stored now, stored before, or of a run that may not be added to."""
    rejected: int


class _Bulk(msgspec.Struct):
    body: msgspec.Raw


def is_one_event(line: bytes) -> bool:
    """Whether `line` may travel alone. Its bulk must be its body: labels, once parsed, take far more room."""
    try:
        body = msgspec.json.decode(line, type=_Bulk).body
    except (ValueError, RecursionError):
        return False
    return len(line) <= MAX_EVENT_BYTES and len(line) - len(body) <= BATCH_BYTES


def gap_for(event: Event, lost: int = 1) -> Event:
    """Takes the place of events that cannot be kept, so that their run does not pass for whole."""
    ids = (event.run_id, event.trace_id, event.span_id, None)
    return Event(event.ts, *ids, "recording.gap", metrics={"lost_events": lost})


def folder_tag(home: Path) -> str:
    """Tells data folders apart, without giving away the id that marks their own recordings."""
    own = machine_id(home, create=False)
    return own and xxh3_64_hexdigest(own.encode())

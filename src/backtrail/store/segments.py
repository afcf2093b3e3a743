"""Events to segments and back, so that each event counts once however often it arrives.

A journal's bytes are told apart by their place in it. An imported or received event has no such place,
and is told apart by its key.
"""

import re
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from backtrail.jsontext import canonical
from backtrail.model.events import CALL_EVENTS, Event, decode_events, encode_events, read_events
from backtrail.store.base import Segment

ANNOTATIONS = frozenset({"score", "pin", "fork.result", "bisect.result", "chaos.result"})
"""What may be said of a run afterwards, by anyone. None of it changes what a replay starts."""

_BATCH = "batch-"
_STRUCTURE = frozenset(
    {"span.start", "span.end", "span.error", *(type for types in CALL_EVENTS.values() for type in types)}
)
_FIRST_TIME = re.compile(rb'\{"ts":(\d{9,10})\b(\.\d+)?')


class Stored(Segment, kw_only=True):
    """A segment, with what the store notes beside it."""

    time: float
    """No earlier than the run's start, which lets runs be ordered before they are read."""
    machine: str = ""
    """The data folder that wrote it. Empty for all that was imported, received or shipped."""
    keys: bytes = b""
    """Of a batch's events, so that the next batch is checked without reading this one."""
    seq: int = 0
    """Rises in the order of storing."""


def from_journal(segment: Segment, machine: str = "") -> Stored:
    # A transcript's events carry small positions in place of times, and are listed by their arrival.
    first = _FIRST_TIME.match(segment.lines)
    at = float(first[1] + (first[2] or b"")) if first else time.time()
    run_id, source, offset, lines = segment.run_id, segment.source, segment.offset, segment.lines
    return Stored(run_id, source, offset, offset + len(lines), lines, time=at, machine=machine)


def from_events(events: dict[int, Event], machine: str = "") -> Stored:
    """A batch of one run's events, which are given by key."""
    lines, keys = encode_events(events.values()), array("Q", events).tobytes()
    run_id = next(iter(events.values())).run_id
    stored = from_journal(Segment(run_id, _BATCH + xxh3_64_hexdigest(keys), 0, len(lines), lines), machine)
    stored.keys = keys
    return stored


def key_of(event: Event) -> int:
    if event.type in _STRUCTURE:
        # Not the body: it refers to pieces, whose numbers depend on what else was in the batch.
        identity = f"{event.type} {event.span_id} {event.ts:.6f} {event.attrs.get('attempt')}"
        return xxh3_64_intdigest(identity.encode())
    if event.type == "content":
        return xxh3_64_intdigest(event.body, seed=xxh3_64_intdigest(canonical(event.attrs)))
    labels = (event.type, event.span_id, f"{event.ts:.6f}", event.attrs, event.metrics)
    return xxh3_64_intdigest(event.body, seed=xxh3_64_intdigest(canonical(labels)))


def keys_in(segment: Stored) -> Iterable[int]:
    return array("Q", segment.keys) if segment.keys else map(key_of, _decode(segment.lines, []))


def events_of(segments: Sequence[Stored]) -> tuple[list[Event], int]:
    """The events of one run's segments, each once, and how many lines were damaged.

    Damage also shows as a `recording.gap` event, which keeps the run from being replayed.
    """
    run_id, damaged = segments[0].run_id, list[int]()
    journals = [segment for segment in segments if not segment.source.startswith(_BATCH)]
    batches = [segment for segment in segments if segment.source.startswith(_BATCH)]
    events = [event for lines in _without_overlaps(journals) for event in _decode(lines, damaged)]
    received = [event for batch in batches for event in _decode(batch.lines, damaged)]
    if batches and len(segments) > 1:
        seen = set(map(key_of, events))
        received = [event for key, event in {key_of(e): e for e in received}.items() if key not in seen]
    own = [event for event in events + received if event.run_id == run_id]
    if lost := len(damaged) + len(events) + len(received) - len(own):
        at = max((event.ts for event in own if event.type != "journal.closed"), default=segments[0].time)
        own.append(Event(at, run_id, "", "", None, "recording.gap", metrics={"lost_events": lost}))
    return own, lost


def _without_overlaps(segments: Iterable[Stored]) -> Iterator[bytes]:
    """Two readers can fold the same journal at once, each as far as it had then grown."""
    reached: dict[str, int] = {}
    for segment in sorted(segments, key=attrgetter("source", "offset")):
        done = reached.get(segment.source, 0)
        if segment.end > done:
            yield segment.lines[max(done - segment.offset, 0) :]
            reached[segment.source] = segment.end


def _decode(lines: bytes, damaged: list[int]) -> list[Event]:
    try:
        return decode_events(lines)
    except (ValueError, RecursionError):
        return list(read_events(lines.split(b"\n"), damaged))

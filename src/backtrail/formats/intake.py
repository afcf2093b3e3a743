"""The one door for outside events: it redacts them, cuts their content and marks where they came from."""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Raw

from backtrail.jsontext import dumps, loads
from backtrail.model.events import Event
from backtrail.model.run import Origin
from backtrail.record.content import Content

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What reading raises when data has the wrong shape."""
LAST_SECOND = 2**34
"""In the year 2514, safely before the last time that OTLP can spell."""

_LABELLED = ("run.start", "run.update", "span.start")
_is_hex = re.compile(r"[0-9a-f]{1,32}").fullmatch
_split = msgspec.json.Decoder(list[tuple[dict[str, Any], Raw]]).decode


def safe_id(text: str, length: int = 16) -> str:
    """An id that is harmless in a file name, a URL or a terminal."""
    return text if _is_hex(text) else digest(text.encode(errors="replace"), length)


def received_id(text: str) -> str:
    """Always 32 digits, so that what others send can never join a recorded run, whose id has 16."""
    return safe_id(text if len(text) == 32 else f"received {text}", 32)


def digest(data: bytes, length: int = 16) -> str:
    return hashlib.blake2s(data, digest_size=length // 2).hexdigest()


def seconds_of(text: str) -> float:
    """An ISO 8601 time, which is in UTC unless it says otherwise."""
    moment = datetime.fromisoformat(text)
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not 0 <= seconds < LAST_SECOND:
        raise ValueError(f"the time {text} is out of range")
    return seconds


class Intake:
    def __init__(
        self, content: Content, origin: Origin, report: Callable[[str, str], None], *, name: str = ""
    ) -> None:
        self._content = content
        self._origin = origin
        self._rules = content.rules()
        self.name = self.redact(name.encode(errors="replace").decode())
        """For runs that have none of their own."""
        self._report = report
        self.place = ""
        """Of the record that is being read."""

    def report(self, place: str, cause: str) -> None:
        """Name something that is skipped. A cause may quote the value that was wrong."""
        self._report(place, self._content.redactor.text(cause))

    def skip(self, cause: str) -> None:
        """Report that a part of the current record is left out."""
        self.report(self.place, cause)

    def redact(self, value: Any) -> Any:
        """All of one run, or something that belongs to none."""
        if isinstance(value, dict):
            value = value | self._content.identities(value)
        return loads(self._content.for_run().redactor.json(dumps(value)))

    def admit(self, events: list[Event], *, redacted: bool = False) -> list[Event]:
        """Make some of one run's events fit to keep, in place."""
        if not redacted:
            for event in events:
                if event.type in _LABELLED:
                    event.attrs |= self._content.identities(event.attrs)
            # One pass for them all. Ids and times stay out of it: they can look like card numbers.
            data = dumps([(event.attrs, event.body) for event in events])
            if (clean := self._content.for_run().redactor.json(data)) != data:
                for event, (attrs, body) in zip(events, _split(clean), strict=True):
                    event.attrs, event.body = attrs, body
            self._redact_metric_names(events)
        for event in events:
            if event.type in ("run.start", "run.update"):
                self._mark(event)
        if self._content.mode == "full":
            return events
        from backtrail.formats.content import cut_content

        return cut_content(events, self._content)

    def _redact_metric_names(self, events: list[Event]) -> None:
        names = list({name for event in events for name in event.metrics})
        if (clean := self.redact(names)) != names:
            renamed = dict(zip(names, clean, strict=True))
            for event in events:
                event.metrics = {renamed[name]: figure for name, figure in event.metrics.items()}

    def _mark(self, event: Event) -> None:
        attrs = event.attrs
        origin = attrs.pop("origin", "recorded")
        if isinstance(parent := attrs.get("parent_run_id"), str):
            attrs["parent_run_id"] = safe_id(parent)
        if event.type == "run.start":
            if "source_format" not in attrs:
                attrs.setdefault("original_origin", origin)
            if self._content.mode != "full" or "redaction" not in attrs:
                attrs |= self._rules
            attrs["origin"] = self._origin

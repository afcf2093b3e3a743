"""Writes another tool's run as events, with resent messages kept once."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from backtrail.jsontext import dumps
from backtrail.model.events import NO_BODY, Event
from backtrail.model.messages import Message, ToolSchema
from backtrail.model.pieces import TAG, reference

Json = dict[str, Any]

_OUR_KEY = f'"{TAG}":'.encode()
_DEFUSED_KEY = f'"{TAG} ":'.encode()


def known(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def filled(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


class RunBuilder:
    def __init__(self, run_id: str, trace_id: str, table_suffix: str = "") -> None:
        """Parts of one run that are built apart must each have a `table_suffix` of their own."""
        self._run_id = run_id
        self._trace_id = trace_id
        self._suffix = table_suffix
        self._tables: dict[str, dict[bytes, int]] = {}
        self._seen: dict[int, tuple[int, object]] = {}
        """Numbers by an item's `id`, which spares encoding it again. Holding the item keeps its id unique."""
        self._events: list[Event] = []

    def add(
        self,
        ts: float,
        type: str,
        span_id: str,
        parent_id: str | None,
        attrs: Json,
        body: Any = None,
        metrics: Json | None = None,
    ) -> None:
        raw = NO_BODY if body is None else body if isinstance(body, Raw) else _foreign(body)
        self._events.append(
            Event(ts, self._run_id, self._trace_id, span_id, parent_id, type, attrs, metrics or {}, raw)
        )

    def request(self, params: Json, messages: Json | None, tools: Json | None) -> Raw:
        """The body of a model request. `messages` and `tools` are references to pieces."""
        own = {key: _foreign(value) for key, value in params.items() if key not in ("messages", "tools", TAG)}
        return Raw(dumps(own | known(messages=messages, tools=tools)))

    def pieces(self, table: str, items: Iterable[Message | ToolSchema]) -> Json | None:
        """A reference to `items`, if there are any."""
        name = table + self._suffix
        numbers = self._tables.setdefault(name, {})
        ranges: list[list[int]] = []
        for item in items:
            if (seen := self._seen.get(id(item))) is None:
                seen = self._seen[id(item)] = numbers.setdefault(dumps(item), len(numbers)), item
            number = seen[0]
            if ranges and ranges[-1][1] == number:
                ranges[-1][1] += 1
            else:
                ranges.append([number, number + 1])
        return reference(name, ranges) if ranges else None

    def finish(self) -> list[Event]:
        first = min(self._events, key=lambda event: event.ts)
        for name, pieces in self._tables.items():
            if pieces:
                body = Raw(b"[%b]" % b",".join(pieces))
                self.add(first.ts, "content", first.span_id, None, {"table": name, "first": 0}, body)
        return self._events


def _foreign(value: Any) -> Raw:
    """Outside data must never be read as Backtrail's own notation."""
    return Raw(dumps(value).replace(_OUR_KEY, _DEFUSED_KEY))

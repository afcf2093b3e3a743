"""How a run keeps resent content once.

Each list in a model request (messages, tools) is a *table* of pieces, numbered in order of first
appearance. A `content` event holds the new pieces; the request holds only ranges of their numbers.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from backtrail.model.events import Event

TAG = "$bt"
"""The key that marks a JSON object as Backtrail's own notation."""


def reference(table: str, ranges: list[list[int]], *, single: bool = False) -> dict[str, Any]:
    """Stands in a request for a list of pieces or, if `single`, for one long value."""
    return {TAG: "piece" if single else "pieces", "table": table, "ranges": ranges}


def is_reference(value: Any) -> bool:
    return type(value) is dict and value.get(TAG) in ("piece", "pieces")


class Tables:
    """The pieces of one run."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.pieces: dict[str, list[Any]] = defaultdict(list)
        for event in events:
            if event.type == "content":
                table, first, new = self.pieces[event.attrs["table"]], event.attrs["first"], event.read_body()
                # A damaged journal leaves holes, and later pieces must keep their numbers.
                table.extend([None] * (first - len(table)))
                table[first : first + len(new)] = new

    def resolve(self, value: Any) -> Any:
        """The content that `value` refers to, or `value` itself if it is no reference."""
        if not is_reference(value):
            return value
        table = self.pieces[value["table"]]
        items = [piece for start, stop in value["ranges"] for piece in table[start:stop]]
        return items if value[TAG] == "pieces" else next(iter(items), None)

"""The spans of another tool's trace as a tree that can be edited."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from backtrail.jsontext import as_text
from backtrail.model.events import CALL_EVENTS, NO_BODY, Event, as_body
from backtrail.model.messages import Message, Reply

_STARTS = {"span.start": "span", CALL_EVENTS["llm"].start: "llm", CALL_EVENTS["tool"].start: "tool"}
_ENDS = {"span.end", "span.error", *CALL_EVENTS["llm"][1:], *CALL_EVENTS["tool"][1:]}


class Node:
    __slots__ = ("end", "heir", "kind", "parent", "start")

    def __init__(self, start: Event) -> None:
        self.start = start
        self.end: Event | None = None
        self.kind: str = start.attrs.get("kind") or _STARTS[start.type]
        self.parent: Node | None = None
        self.heir: Node | None = None
        """The node that this one was merged into."""

    @property
    def failed(self) -> bool:
        return self.end is not None and self.end.type.endswith(".error")

    @property
    def is_root(self) -> bool:
        """Whether nothing more is to come above it from the same program."""
        stated = self.start.attrs.get("attributes", ())
        return (
            not self.start.parent_id or "otel.parent_is_remote" in stated or "backtrail.run.status" in stated
        )

    def demote(self) -> None:
        """Make a call a plain span."""
        self.kind = "span"
        self.start = replace(self.start, type="span.start", body=NO_BODY)
        if self.end and self.failed:
            self.end = replace(self.end, type="span.error")
        elif self.end:
            self.end = replace(self.end, type="span.end", attrs={}, body=NO_BODY)

    def promote_embedding(self) -> None:
        """Make an embedding span a model step, in the form that a recorded one has."""
        assert self.end is not None
        labels, calls = self.start.attrs, CALL_EVENTS["llm"]
        name = as_text(labels.get("model") or labels.get("name"))
        labels = labels | {"name": name, "protocol": "openai.embeddings", "provider": "unknown"}
        request = {"model": name} | ({} if self.start.body == NO_BODY else {"input": self.start.body})
        self.start = replace(self.start, type=calls.start, attrs=labels, body=as_body(request))
        if self.failed:
            self.end = replace(self.end, type=calls.error)
        else:
            reply = as_body(Reply(Message("assistant", "embeddings")))
            self.end = replace(self.end, type=calls.end, attrs={"body": "reply"}, body=reply)


class SpanTree:
    def __init__(self, events: list[Event]) -> None:
        """`events` are in order of time. Of a span that came twice, the first copy counts."""
        self.nodes: dict[str, Node] = {}
        """In order of start."""
        self.others: list[Event] = []
        for event in events:
            if event.type in _STARTS:
                if event.span_id not in self.nodes:
                    self.nodes[event.span_id] = Node(event)
            elif event.type not in _ENDS:
                self.others.append(event)
            elif (node := self.nodes.get(event.span_id)) and node.end is None:
                node.end = event
        for node in self.nodes.values():
            node.parent = self.nodes.get(node.start.parent_id or "")
        self._break_cycles()

    def from_the_top(self) -> list[Node]:
        """Each node after its parent, and after its earlier siblings."""
        children: dict[Node | None, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            node.parent = _survivor(node.parent)
            children[None if node.parent is node else node.parent].append(node)
        order = children[None]
        for node in order:
            order += children[node]
        return order

    def remove(self, node: Node, heir: Node) -> None:
        del self.nodes[node.start.span_id]
        node.heir = heir
        if heir.parent is node:
            heir.parent = node.parent

    def add_call_under(self, parent: Node, labels: dict[str, Any]) -> Node:
        """A model call with no content, as long as `parent`."""
        assert parent.end is not None
        span_id = f"{int(parent.start.span_id, 16) ^ (2**64 - 1):016x}"
        shared: dict[str, Any] = {"span_id": span_id, "parent_id": parent.start.span_id, "body": NO_BODY}
        call = self.nodes[span_id] = Node(replace(parent.start, type="llm.request", attrs=labels, **shared))
        call.end, call.parent = replace(parent.end, type="llm.response", attrs={}, **shared), parent
        return call

    def events(self) -> Iterator[Event]:
        for node in self.nodes.values():
            parent = _survivor(node.parent)
            parent_id = parent.start.span_id if parent else None
            for event in filter(None, (node.start, node.end)):
                yield event if event.parent_id == parent_id else replace(event, parent_id=parent_id)

    def _break_cycles(self) -> None:
        reached_from: dict[Node, Node] = {}
        for origin in self.nodes.values():
            node: Node | None = origin
            while node is not None and node not in reached_from:
                reached_from[node], node = origin, node.parent
            if node is not None and reached_from[node] is origin:
                node.parent = None


def _survivor(node: Node | None) -> Node | None:
    while node is not None and node.heir is not None:
        node = node.heir
    return node

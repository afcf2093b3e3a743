"""Settles what only the whole of another tool's trace tells.

Spans arrive in any order, some twice, some never, and each was turned into events alone. Here their
events become those that a recording would have had: one step for each call, one table of messages, and
an end. The stored events are left as they are, so a late span simply changes the outcome.
"""

from collections import defaultdict
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from backtrail.assemble.span_tree import Node, SpanTree
from backtrail.jsontext import as_text, dumps
from backtrail.model.events import NO_BODY, Event, as_body
from backtrail.model.messages import Message, Reply
from backtrail.model.pieces import is_reference, reference

_TOKENS = ("input_tokens", "output_tokens")
_RUN_STATUSES = ("ok", "degraded", "paused", "failed", "crashed")
_split_list = msgspec.json.Decoder(list[Raw]).decode


def reconcile(events: list[Event]) -> list[Event]:
    """`events`, in order of time, as the steps of a run should be read from them."""
    if not any(event.type == "run.start" and "from_spans" in event.attrs for event in events):
        return events
    tree = SpanTree(events)
    tables: dict[str, list[Raw]] = {}
    notes: dict[Any, Event] = {}
    for event in tree.others:
        if event.type == "content":
            tables.setdefault(event.attrs["table"], _split_list(event.body))
        else:
            notes.setdefault(dumps(event), event)
    others = _fold_logged_messages(tree, list(notes.values()))
    _join_phases(tree)
    _count_calls_once(tree)
    _take_answer_from_root(tree)
    content = _join_tables(tree, tables, events[0])
    told = [*content, *others, *tree.events()]
    return sorted(told + _ending(tree, told), key=attrgetter("ts"))


def _fold_logged_messages(tree: SpanTree, notes: list[Event]) -> list[Event]:
    """Give each model call the messages that were logged apart from its span. Returns the other notes."""
    others = []
    prompts: dict[Node, list[Raw]] = {}
    for note in notes:
        node = tree.nodes.get(note.span_id)
        if note.type != "message" or node is None or node.kind != "llm":
            others.append(note)
        elif note.attrs.get("part") == "prompt":
            prompts.setdefault(node, []).append(note.body)
        elif node.end and node.end.attrs.get("body") == "reply" and not _reply_size(node):
            reply = msgspec.json.decode(node.end.body, type=Reply)
            reply.message = msgspec.json.decode(note.body, type=Message)
            reply.finish_reason = reply.finish_reason or note.attrs.get("finish_reason")
            node.end = replace(node.end, body=as_body(reply))
    for node, messages in prompts.items():
        request = node.start.read_body() or {}
        node.start = replace(node.start, body=as_body({"messages": messages} | request))
    return others


def _join_phases(tree: SpanTree) -> None:
    """A call that is told in phases ended when the phase after its start began."""
    latest: dict[str, Node] = {}
    for node in list(tree.nodes.values()):
        if not (phase := node.start.attrs.get("phase")):
            continue
        if phase["name"] == "start":
            latest[phase["of"]] = node
        elif (call := latest.get(phase["of"])) and call.end:
            outcome = node.end if node.end and node.failed else call.end
            call.end = replace(outcome, span_id=call.end.span_id, ts=min(call.end.ts, node.start.ts))
            _merge(tree, call, node)


def _promote_embeddings(tree: SpanTree) -> set[Node]:
    """Make a step of each innermost embedding span that has tokens. Returns the spans around them."""
    around: set[Node] = set()
    for node in reversed(tree.from_the_top()):
        is_in_call = node.parent is not None and node.parent.kind == "llm"
        is_step = node.kind == "embedding" and _has_tokens(node) and node not in around and not is_in_call
        if is_step:
            node.promote_embedding()
        if node.parent and (is_step or node in around):
            around.add(node.parent)
    return around


def _count_calls_once(tree: SpanTree) -> None:
    """Wrappers repeat the tokens of the calls inside them, and two instrumentors each report a call."""
    _merge_twins(tree)
    has_embeddings = any(node.kind == "embedding" for node in tree.nodes.values())
    around_embeddings = _promote_embeddings(tree) if has_embeddings else set()
    # From the leaves up: the calls that a span only passes on, and the last model call anywhere below it.
    passed_on: dict[tuple[Node, str], list[Node]] = defaultdict(list)
    last_call: dict[Node, Node] = {}
    counted: set[Node] = set()
    for node in reversed(tree.from_the_top()):
        _absorb(tree, node, passed_on[node, node.kind])
        if node.kind == "llm":
            last_call[node] = node
        elif node.kind in ("span", "agent") and _has_tokens(node) and node not in counted:
            if node in last_call or node not in around_embeddings:
                last_call[node] = _hand_down_tokens(tree, node, last_call.get(node))
        elif node.kind == "tool" and node.end and _has_tokens(node):
            node.end = replace(node.end, metrics={})
        if parent := node.parent:
            for kind in ("llm", "tool"):
                # It only matters whether there is one or more, and this keeps a deep trace linear.
                calls = passed_on[node, kind][:2] if node.kind == "span" else [node] * (node.kind == kind)
                passed_on[parent, kind] += calls
            if node in last_call:
                last_call.setdefault(parent, last_call[node])
                if node in counted or _has_tokens(last_call[node]):
                    counted.add(parent)


def _merge_twins(tree: SpanTree) -> None:
    """Test servers give every reply the same id, so the two must also be open at the same time."""
    latest: dict[str, Node] = {}
    for node in list(tree.nodes.values()):
        if node.kind == "llm" and (reply_id := node.start.attrs.get("response_id")):
            twin = latest.get(reply_id)
            is_other_source = twin and twin.start.attrs.get("scope") != node.start.attrs.get("scope")
            if twin and twin.end and is_other_source and node.start.ts <= twin.end.ts:
                _merge(tree, twin, node)
            else:
                latest[reply_id] = node


def _absorb(tree: SpanTree, outer: Node, inner: list[Node]) -> None:
    """A call around one call is the same call. Around several, it is only a span."""
    if len(inner) == 1:
        if outer.kind == "llm" or _is_same_tool_call(outer, inner[0]):
            _merge(tree, outer, inner[0])
    elif inner and outer.kind == "llm":
        outer.demote()


def _is_same_tool_call(outer: Node, inner: Node) -> bool:
    same_name = outer.start.attrs.get("name") == inner.start.attrs.get("name")
    bodies = {bytes(outer.start.body), bytes(inner.start.body)} - {bytes(NO_BODY)}
    return same_name and len(bodies) <= 1


def _merge(tree: SpanTree, kept: Node, other: Node) -> None:
    """Keep the fuller account of each part."""
    attributes = other.start.attrs.get("attributes", {}) | kept.start.attrs.get("attributes", {})
    attrs = other.start.attrs | kept.start.attrs | {"attributes": attributes}
    fuller = max(other, kept, key=_request_size)
    if kept.kind == "llm" and "model" in (request := fuller.start.read_body() or {}):
        attrs["name"] = as_text(request["model"])
    kept.start = replace(kept.start, attrs=attrs, body=fuller.start.body)
    if kept.end and other.end:
        end = kept.end if kept.failed else max(other, kept, key=_reply_size).end or kept.end
        metrics = kept.end.metrics | other.end.metrics
        kept.end = replace(kept.end, type=end.type, attrs=end.attrs, body=end.body, metrics=metrics)
    tree.remove(other, heir=kept)


def _hand_down_tokens(tree: SpanTree, wrapper: Node, call: Node | None) -> Node:
    """Tokens that only a wrapper reports go to its last model call, or to one that stands for them all."""
    assert wrapper.end is not None
    if call is None or call.end is None:
        labels = {"name": as_text(wrapper.start.attrs.get("model", "model")), "protocol": "native"}
        call = tree.add_call_under(wrapper, labels)
    assert call.end is not None
    call.end = replace(call.end, metrics=call.end.metrics | wrapper.end.metrics)
    return call


def _has_tokens(node: Node) -> bool:
    return node.end is not None and any(key in node.end.metrics for key in _TOKENS)


def _request_size(node: Node) -> tuple[int, int]:
    messages: Any = (node.start.read_body() or {}).get("messages", []) if node.kind == "llm" else []
    count = (
        sum(stop - start for start, stop in messages["ranges"]) if is_reference(messages) else len(messages)
    )
    return count, len(node.start.body) * (node.start.body != NO_BODY)


def _reply_size(node: Node) -> int:
    if node.end is None or node.failed or node.end.body == NO_BODY:
        return -1 if node.failed else 0
    if node.end.attrs.get("body") == "reply":
        return msgspec.json.decode(node.end.body, type=Reply).message.size
    return len(node.end.body)


def _take_answer_from_root(tree: SpanTree) -> None:
    """A run answers with its outermost agent's output, so a root span that has the answer becomes one."""
    root = next((node for node in tree.nodes.values() if node.is_root), None)
    if root is None or root.kind != "span" or root.end is None or root.end.body == NO_BODY:
        return
    last = next((node.end for node in reversed(tree.nodes.values()) if node.kind == "llm"), None)
    said = last and last.attrs.get("body") == "reply" and last.read_body()["message"].get("text")
    # A structure is usually a framework's whole state, and the model's last words say more.
    if not said or isinstance(root.end.read_body(), str):
        root.start = replace(root.start, attrs=root.start.attrs | {"kind": "agent"})


def _join_tables(tree: SpanTree, tables: dict[str, list[Raw]], first: Event) -> list[Event]:
    """Number the pieces of all batches anew, so that a message resent in a later batch is not news."""
    joined: dict[str, dict[bytes, int]] = {"messages": {}, "tools": {}}
    texts = {name: [bytes(piece) for piece in pieces] for name, pieces in tables.items()}
    for node in tree.nodes.values():
        if node.kind != "llm" or not (request := node.start.read_body()):
            continue
        for field in joined.keys() & request.keys():
            if is_reference(value := request[field]):
                table = texts.get(value["table"], [])
                pieces = [piece for start, stop in value["ranges"] for piece in table[start:stop]]
            else:
                pieces = [dumps(piece) for piece in value]
            request[field] = reference(field, _ranges(pieces, joined[field]))
        node.start = replace(node.start, body=as_body(request))
    return [
        replace(
            first, type="content", attrs={"table": name, "first": 0}, body=Raw(b"[%b]" % b",".join(pieces))
        )
        for name, pieces in joined.items()
    ]


def _ranges(pieces: list[bytes], numbers: dict[bytes, int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for piece in pieces:
        number = numbers.setdefault(piece, len(numbers))
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def _ending(tree: SpanTree, told: list[Event]) -> list[Event]:
    """The run's name and outcome are its root span's or, while that is missing, its topmost spans'."""
    starts = [event for event in told if event.type == "run.start"]
    tops = [node for node in tree.nodes.values() if node.parent is None]
    root = next((node for node in tops if node.is_root), None)
    service = next((name for event in starts if (name := event.attrs["metadata"].get("service.name"))), "")
    if root or not service:
        service = (root or tops[0]).start.attrs.get("name") if tops else "trace"
    labels: dict[str, Any] = {} if any("name" in event.attrs for event in starts) else {"name": service}
    if dropped := sum(node.start.attrs.get("dropped_attributes", 0) for node in tree.nodes.values()):
        labels["dropped_attributes"] = dropped
    update = replace(starts[0], type="run.update", attrs=labels)
    if not tops or any(node.end is None for node in tops):
        return [update]

    last = root or max(tops, key=lambda node: node.end.ts if node.end else 0)
    assert last.end is not None
    outcome: dict[str, Any] = {"status": "ok", "reason": "completed"}
    if last.failed:
        outcome = last.end.attrs | {"status": "failed", "reason": last.end.attrs.get("error_type")}
    stated = last.start.attrs.get("attributes", {})
    if stated.get("backtrail.run.status") in _RUN_STATUSES:
        outcome |= {"status": stated["backtrail.run.status"], "reason": stated.get("backtrail.run.reason")}
    if root is None:
        outcome |= {"reason": "its root span has not arrived", "partial": True}
    ended_at = max(event.ts for event in told if event.type.endswith((".end", ".error", ".response")))
    body = last.end.body if last.failed else NO_BODY
    return [update, replace(last.end, ts=ended_at, type="run.end", attrs=outcome, metrics={}, body=body)]

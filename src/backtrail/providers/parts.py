"""Small pieces that the protocols share."""

import os
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from backtrail.jsontext import loads_or_text
from backtrail.model.messages import Media, Message, Reply, Role

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}


def read_role(role: Any) -> Role:
    return _ROLES.get(str(role).strip().lower(), "user")


def read_arguments(arguments: Any) -> Any:
    """Arguments that a model spelled as JSON text. No text at all means no arguments."""
    return loads_or_text(arguments or "{}") if isinstance(arguments, str | None) else arguments


def merged(role: Role, parts: Iterable[Message], separator: str = "\n") -> Message:
    """One message out of the parts that a protocol sends separately."""
    parts = list(parts)
    return Message(
        role,
        separator.join(part.text for part in parts if part.text),
        separator.join(part.reasoning for part in parts if part.reasoning),
        [call for part in parts for call in part.tool_calls],
        media=[media for part in parts for media in part.media],
    )


def split_results(role: Role, parts: list[Message]) -> list[Message]:
    """Each tool's result as a message of its own, and then whatever else was said with them."""
    results = [part for part in parts if part.role == "tool"]
    rest = [part for part in parts if part.role != "tool"]
    return [*results, merged(role, rest)] if rest or not results else results


def media_of(mime_type: str, url: str) -> Media:
    kind = mime_type.partition("/")[0]
    return Media(kind if kind in ("image", "audio", "video") else "file", url)


def finish_reason_of(reply: Reply) -> str:
    """Why a reply that is to be rendered ended. An edit may have added calls, or taken them away."""
    if reply.finish_reason in ("length", "content_filter"):
        return reply.finish_reason
    return "tool_calls" if any(not call.hosted for call in reply.message.tool_calls) else "stop"


def last_given(events: list[Any], field: str) -> Any:
    return next(filter(None, map(attrgetter(field), reversed(events))), None)


def run_on(deltas: Iterable[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """A stream's deltas by field: the text of each as one string, and the lists of all other values."""
    texts: dict[str, list[str]] = defaultdict(list)
    others: dict[str, list[Any]] = defaultdict(list)
    for delta in deltas:
        for field, value in delta.items():
            if value:
                (texts if type(value) is str else others)[field].append(value)
    return {field: "".join(pieces) for field, pieces in texts.items()}, others


def unread(deltas: Any) -> dict[str, Any]:
    """A field for a joined body, in which the strings of deltas that no reader knows run on, key by key."""
    if not deltas:
        return {}
    texts: dict[str, list[str]] = defaultdict(list)

    def collect(key: str, value: Any) -> None:
        if isinstance(value, str):
            texts[key].append(value)
        elif isinstance(value, list):
            for item in value:
                collect(key, item)
        elif isinstance(value, dict):
            for name, item in value.items():
                collect(f"{key}.{name}", item)

    collect("", deltas)
    return {"unread": ["".join(pieces) for pieces in texts.values()]}


def sum_known(*counts: int | None) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def fresh_id(prefix: str) -> str:
    """Drawn from neither `random` nor `uuid`, whose sequences belong to the program."""
    return prefix + os.urandom(12).hex()

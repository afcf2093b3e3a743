"""Takes known values out of a span's attributes. Whatever is left is kept as it came."""

import math
import re
from collections import defaultdict, deque
from functools import lru_cache
from itertools import chain
from typing import Any

from backtrail.formats.limits import embedded
from backtrail.formats.messages import label_of
from backtrail.formats.traces import names
from backtrail.formats.traces.span import Attributes

Fields = tuple[tuple[tuple[str, ...], Any], ...]
"""One item of a flattened list: the path and the value of each of its fields."""
_Item = tuple[str, int]
"""The prefix of a flattened list, and an index in it."""

_MAX_COUNT = 10**12
_MAX_KEY_CHARS = 200
_METRIC_KEYS = frozenset(chain(*names.USAGE.values(), names.USAGE_OBJECTS, names.COST, names.COST_PARTS))
_NUMBERED = re.compile(rf"({'|'.join(map(re.escape, names.NUMBERED))})\.([0-9]{{1,9}})\.(.+)")


def take(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    """Remove and return the first of `keys` that has a value."""
    for key in keys:
        if key in attributes and (value := attributes.pop(key)) is not None:
            return value
    return None


def take_text(attributes: Attributes, keys: tuple[str, ...]) -> str | None:
    return label_of(take(attributes, keys))


def number(value: Any) -> float | None:
    """A count or an amount, which some senders write as text."""
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) and 0 <= amount < _MAX_COUNT else None


class Numbered:
    """Takes flattened lists out of the spans of one run.

    Each call resends the prompt of the one before, and only what follows that is looked at key by key.
    """

    def __init__(self) -> None:
        self._sent: Attributes = {}
        self._last: _Item = ("", 0)

    def take(self, attributes: Attributes) -> tuple[dict[str, list[Fields]], bool]:
        """The items of each list by its purpose, and whether the prompt's go on from the last call's."""
        if continues := bool(self._sent) and self._sent.items() <= attributes.items():
            rest = dict(attributes)
            deque(map(rest.pop, self._sent), maxlen=0)
            items, sent = _take_items(rest)
            prompt = [item for item in items if names.NUMBERED[item[0]] == "prompt"]
            continues = all(prefix == self._last[0] and index > self._last[1] for prefix, index in prompt)
        if continues:
            attributes.clear()
            attributes |= rest
            self._sent |= sent
        else:
            items, self._sent = _take_items(attributes)
        lists: dict[str, list[Fields]] = defaultdict(list)
        for item in sorted(items):
            lists[item[0]].append(tuple(items[item]))
            if names.NUMBERED[item[0]] == "prompt":
                self._last = item
        return {names.NUMBERED[prefix]: fields for prefix, fields in lists.items()}, continues


def _take_items(attributes: Attributes) -> tuple[dict[_Item, list[Any]], Attributes]:
    """The fields of each item, and the attributes that spelled the prompt."""
    items: dict[_Item, list[Any]] = defaultdict(list)
    prompt = {}
    for key in list(attributes):
        if len(key) <= _MAX_KEY_CHARS and (place := _place(key)):
            (item, path), value = place, attributes.pop(key)
            items[item].append((path, value))
            if names.NUMBERED[item[0]] == "prompt":
                prompt[key] = value
    return items, prompt


def take_documents(attributes: Attributes) -> list[Attributes]:
    """What a retriever found, where it lists that one field at a time."""
    documents: dict[int, Attributes] = defaultdict(dict)
    for found in filter(None, map(names.DOCUMENT.fullmatch, list(attributes))):
        value = attributes.pop(found[0])
        documents[int(found[1])][found[2]] = embedded(value) if found[2] == "metadata" else value
    return [documents[index] for index in sorted(documents)]


def unflatten(fields: Fields) -> Any:
    root: dict[str, Any] = {}
    for (*parents, last), value in fields:
        node = root
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[last] = value
    return _with_lists(root)


def take_metrics(attributes: Attributes) -> dict[str, float]:
    """Tokens and cost. Input includes cached tokens and output includes reasoning, whatever the dialect."""
    if _METRIC_KEYS.isdisjoint(attributes):
        return {}
    given = {field: take(attributes, keys) for field, keys in names.USAGE.items()}
    for key in names.USAGE_OBJECTS:
        if key in attributes and isinstance(usage := embedded(attributes.pop(key)), dict) and usage:
            given = _from_object(usage, adds_up=key == names.LANGFUSE_USAGE)
            break
    metrics: dict[str, float] = {
        field: int(count)
        for field, value in given.items()
        if value is not None and (count := number(value)) is not None
    }
    _make_inclusive(metrics, metrics.pop("total_tokens", 0))
    cost = embedded(take(attributes, names.COST)) or {key: attributes.get(key) for key in names.COST_PARTS}
    if isinstance(cost, dict):
        parts = sum(number(part) or 0 for part in cost.values())
        cost = take(cost, ("total", "total_cost")) or parts
    # Tools that know no price write 0.
    if cost and (amount := number(cost)):
        metrics["cost_usd"] = amount
    return metrics


def _from_object(usage: dict[str, Any], *, adds_up: bool) -> dict[str, Any]:
    """In Langfuse's own form, no key overlaps another, so that they add up to the total."""
    if adds_up and "input" in usage:
        usage.setdefault("total", sum(number(count) or 0 for count in usage.values()))
    for key, value in list(usage.items()):
        if isinstance(value, dict):
            usage |= {f"{key}.{inner}": count for inner, count in value.items()}
    given = {field: take(usage, keys) for field, keys in names.USAGE_KEYS.items()}
    if adds_up and (other := sum(number(n) or 0 for key, n in usage.items() if key.startswith("input_"))):
        given["input_tokens"] = (number(given["input_tokens"]) or 0) + other
    return given


def _make_inclusive(metrics: dict[str, float], total: float) -> None:
    """Some senders leave cached or reasoning tokens out of the main counts, which the total betrays."""
    if (prompt := metrics.get("input_tokens")) is None:
        return
    cached = metrics.get("cache_read_tokens", 0) + metrics.get("cache_write_tokens", 0)
    missing = total - prompt - metrics.get("output_tokens", 0)
    if cached > prompt or 0 < cached <= missing - metrics.get("reasoning_tokens", 0) or 0 < cached == missing:
        metrics["input_tokens"] += cached
        missing -= cached
    if missing > 0 and "output_tokens" in metrics:
        metrics["output_tokens"] += missing
        metrics.setdefault("reasoning_tokens", missing)


@lru_cache(maxsize=16_384)
def _place(key: str) -> tuple[_Item, tuple[str, ...]] | None:
    """The list and the index that a key names, and the path within that item."""
    if not (match := _NUMBERED.fullmatch(key)):
        return None
    *parents, last = match[3].split(".")
    path = (*(part for part in parents if part not in names.WRAPPER_KEYS), last)
    return (match[1], int(match[2])), path


def _with_lists(node: dict[str, Any]) -> Any:
    for key, value in node.items():
        if isinstance(value, dict):
            node[key] = _with_lists(value)
    is_list = node and all(map(str.isdecimal, node))
    return [node[key] for key in sorted(node, key=int)] if is_list else node

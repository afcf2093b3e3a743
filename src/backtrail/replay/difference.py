"""The first real difference between a recorded value and a live one."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from backtrail.jsontext import as_text, canonical
from backtrail.model.pieces import TAG
from backtrail.replay.volatile import Bindings, shape_of

_CONTEXT_CHARS = 60
_ABSENT: Any = object()


class Difference(msgspec.Struct):
    path: str
    """Such as `messages[2].content`. Empty for the whole value."""
    recorded: str | None
    """The text around the difference, or `None` if this side has nothing at the path."""
    live: str | None
    only_order: bool = False
    """The two sides hold the same things in another order."""


def first_difference(recorded: Any, live: Any, bindings: Bindings) -> Difference | None:
    """Whatever `bindings` forgive is passed over."""
    difference = next(_differences(recorded, live, "", bindings), None)
    if difference:
        was, now = _words(recorded), _words(live)
        difference.only_order = was != now and sorted(was) == sorted(now)
    return difference


def _differences(recorded: Any, live: Any, path: str, bindings: Bindings) -> Iterator[Difference]:
    if isinstance(recorded, dict) and isinstance(live, dict) and recorded.keys() & live.keys():
        for key in recorded | live:
            inner = path if key == "value" and TAG in live else f"{path}.{key}".lstrip(".")
            yield from _differences(recorded.get(key, _ABSENT), live.get(key, _ABSENT), inner, bindings)
    elif isinstance(recorded, list) and isinstance(live, list):
        for index, (was, now) in enumerate(zip_longest(recorded, live, fillvalue=_ABSENT)):
            yield from _differences(was, now, f"{path}[{index}]", bindings)
    elif recorded is _ABSENT or live is _ABSENT:
        was, now = (None if side is _ABSENT else _around(as_text(side), 0) for side in (recorded, live))
        yield Difference(path, was, now)
    else:
        # As JSON where the types differ, so that 1 and "1" are told apart.
        both_text = isinstance(recorded, str) and isinstance(live, str)
        was, now = (side if both_text else canonical(side).decode() for side in (recorded, live))
        if was != now and (places := _parting(was, now, bindings)):
            yield Difference(path, _around(was, places[0]), _around(now, places[1]))


def _parting(recorded: str, live: str, bindings: Bindings) -> tuple[int, int] | None:
    """Where in each text the two part, or `None` if all that differs is forgiven."""
    from rapidfuzz.distance import Prefix

    was, now = shape_of(recorded), shape_of(live)
    at_recorded = at_live = 0
    for index, (fixed, live_fixed) in enumerate(zip(was.fixed, now.fixed, strict=False)):
        shared = Prefix.similarity(fixed, live_fixed)
        at_recorded, at_live = at_recorded + shared, at_live + shared
        tokens = was.tokens[index : index + 1] + now.tokens[index : index + 1]
        if fixed != live_fixed or len(tokens) == 1:
            break
        if not tokens:
            return None
        if (forgiven := bindings.check([(tokens[0], tokens[1])])) is None:
            break
        bindings.bind(forgiven)
        at_recorded, at_live = at_recorded + len(tokens[0]), at_live + len(tokens[1])
    return at_recorded, at_live


def _around(text: str, place: int) -> str:
    start, end = max(0, place - _CONTEXT_CHARS), place + 2 * _CONTEXT_CHARS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


def _words(value: Any) -> list[str]:
    text = " ".join(shape_of(canonical(value).decode().replace("\\n", " ")).fixed)
    return re.findall(r"\w+", text)

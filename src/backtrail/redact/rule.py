"""What a rule is, and the pieces that rules are written with."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from backtrail.redact.engine import compiled
from backtrail.redact.escapes import Flat


class Hit(NamedTuple):
    start: int
    end: int
    kind: str
    value: str


class Rule(NamedTuple):
    kind: str
    trigger: str
    """An RE2 pattern that occurs in or just before each value, in escaped and in flat text alike."""
    find: Callable[[Flat], Iterable[tuple[int, int, str]]]
    """The start, end and text of each value."""
    far_reaching: bool = False
    """One trigger stands for any number of values after it. An empty one at the end asks to see more."""


def pattern_rule(
    kind: str, trigger: str, pattern: str, accept: Callable[[re.Match[bytes]], object] = bool
) -> Rule:
    """A rule whose values are the first group of `pattern`. The pattern must never match a quote there."""

    def find(flat: Flat) -> Iterator[tuple[int, int, str]]:
        for hit in filter(accept, compiled(pattern).finditer(flat.text)):
            yield *hit.span(1), flat.value(*hit.span(1))

    return Rule(kind, trigger, find)


def escaped_or_not(words: str) -> str:
    """For a trigger: the alternatives in `words`, with Chinese both as characters and as escapes."""
    escaped = (
        "".join(rf"\\+u{ord(character):04x}" for character in word)
        for word in words.split("|")
        if not word.isascii()
    )
    return f"(?i:{'|'.join([words, *escaped])})"


def follows(hit: re.Match[bytes], pattern: str) -> bool:
    """Whether the text just before the value ends with `pattern`."""
    start = hit.start(1)
    return bool(compiled(rf"(?:{pattern})\Z").search(hit.string, max(0, start - 48), start))

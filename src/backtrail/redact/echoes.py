"""Credentials that were found beside their names, and may be quoted again with nothing to give them away."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from backtrail.redact.environment import MAX_CHARS, is_plain_word, rule_for
from backtrail.redact.rule import Hit
from backtrail.redact.scanner import Scanner

_NAMED_KINDS = ("key", "password")
_MIN_CHARS = 6
_MIN_DIGITS = 8
_MAX_VALUES = 32


class Echoes:
    def __init__(self, is_worth_hiding: Callable[[str], bool] = bool) -> None:
        self.needles: dict[str, bytes] = {}
        """By value, a part of it that no escaping changes. Replaced whole, since threads share it."""
        self._is_worth_hiding = is_worth_hiding
        self._declined: frozenset[str] = frozenset()

    def note(self, hits: Iterable[Hit]) -> None:
        found = (hit.value for hit in hits if hit.kind in _NAMED_KINDS)
        values = [value for value in dict.fromkeys(found) if _MIN_CHARS <= len(value) <= MAX_CHARS]
        for value in values[-_MAX_VALUES:]:
            if value in self.needles or value in self._declined:
                continue
            if self._is_worth_hiding(value):
                latest = list(self.needles.items())[1 - _MAX_VALUES :]
                self.needles = {**dict(latest), value: _needle(value)}
            else:
                self._declined = frozenset([*list(self._declined)[1 - _MAX_VALUES :], value])

    def may_find(self, data: bytes) -> bool:
        return any(needle in data for needle in self.needles.values())

    def scan(self, data: bytes) -> list[Hit]:
        present = (value for value, needle in self.needles.items() if needle in data)
        return [hit for value in present for hit in _scanner_of(value).scan(data)]


def is_distinctive(value: str) -> bool:
    """Whether text that equals `value` is surely the same credential, and no word or count."""
    return len(value) >= _MIN_DIGITS if value.isdigit() else not is_plain_word(value)


def _needle(value: str) -> bytes:
    return max(re.split(rb"\\.|\W", value.encode(errors="replace")), key=len)


@lru_cache(maxsize=256)
def _scanner_of(value: str) -> Scanner:
    return Scanner([rule_for(value)], [])

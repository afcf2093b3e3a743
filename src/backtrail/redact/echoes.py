"""Credentials that were found beside their names, and may be quoted again with nothing to give them away."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from backtrail.redact.environment import MAX_CHARS, is_plain_word, rule_for
from backtrail.redact.rule import Hit
from backtrail.redact.scanner import Scanner

_NAMED_KINDS = ("key", "password")
_MIN_CHARS = 6
_MIN_DIGITS = 8
_UNMISTAKABLE_CHARS = 12
"""A shorter value may be part of another word, as `test123` is of `latest123`."""
_MAX_VALUES = 32


class Echoes:
    def __init__(self, is_worth_hiding: Callable[[str], bool] = bool) -> None:
        """`is_worth_hiding` is asked about a value when it is first quoted alone."""
        self.needles: dict[str, bytes] = {}
        """By value, a part of it that no escaping changes. Replaced whole, since threads share it."""
        self._is_worth_hiding = is_worth_hiding
        self._verdicts: dict[str, bool] = {}

    def note(self, hits: Sequence[Hit]) -> None:
        named = [hit.value for hit in hits if hit.kind in _NAMED_KINDS and len(hit.value) >= _MIN_CHARS]
        if new := [value for value in named if value not in self.needles and len(value) <= MAX_CHARS]:
            latest = list(dict.fromkeys([*self.needles, *new]))[-_MAX_VALUES:]
            self.needles = {value: self.needles.get(value) or _needle(value) for value in latest}
            self._verdicts = {
                value: is_so for value, is_so in self._verdicts.copy().items() if value in latest
            }

    def may_find(self, data: bytes) -> bool:
        return any(needle in data for needle in self.needles.values())

    def scan(self, data: bytes, named: Sequence[Hit] = ()) -> list[Hit]:
        """The places of each value that `data` holds more often than `named` accounts for."""
        if not self.needles:
            return []
        counts = Counter(hit.value for hit in named)
        quoted = [value for value, needle in self.needles.items() if data.count(needle) > counts[value]]
        return [hit for value in quoted if self._hides(value) for hit in _scanner_of(value).scan(data)]

    def _hides(self, value: str) -> bool:
        verdicts = self._verdicts
        if value not in verdicts:
            verdicts[value] = self._is_worth_hiding(value)
        return verdicts[value]


def is_distinctive(value: str) -> bool:
    """Whether text that equals `value` is surely the same credential, and no word, phrase or count."""
    if value.isdigit():
        return len(value) >= _MIN_DIGITS
    return bool(re.search(r"\d|\A[!-~]+\Z", value)) and not is_plain_word(value)


def _needle(value: str) -> bytes:
    return max(re.split(rb"\\.|\W", value.encode(errors="replace")), key=len)


@lru_cache(maxsize=256)
def _scanner_of(value: str) -> Scanner:
    return Scanner([rule_for(value, whole_word=len(value) < _UNMISTAKABLE_CHARS)], [])

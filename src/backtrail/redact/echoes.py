"""Values that were found beside their names, and may be quoted again with nothing to give them away."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from backtrail.redact.engine import compiled
from backtrail.redact.environment import MAX_CHARS, is_plain_word, rule_for
from backtrail.redact.rule import Hit
from backtrail.redact.scanner import Scanner

_CREDENTIALS = ("key", "password")
_NUMBERS = ("phone", "national_id", "card")
_MIN_CHARS = 6
_MIN_DIGITS = 8
_UNMISTAKABLE_CHARS = 12
"""A shorter value may be part of another word, as `test123` is of `latest123`."""
_FEW = 32
"""For more needles than this, splitting the data into words is quicker than a search for each."""
_BETWEEN_WORDS = r"(?:\\+(?:u[0-9a-fA-F]{4}|.)|\W)+"


class Echoes:
    def __init__(self, is_worth_hiding: Callable[[str], bool] = bool, *, limit: int = _FEW) -> None:
        """`is_worth_hiding` is asked about a value when it is first quoted alone."""
        self.needles: dict[bytes, list[Hit]] = {}
        """The values, by a part of each that no escaping changes. Replaced whole, since threads share it."""
        self._known: dict[str, tuple[bytes, Hit]] = {}
        self._is_worth_hiding, self._limit = is_worth_hiding, limit
        self._verdicts: dict[str, bool] = {}

    def note(self, hits: Sequence[Hit]) -> None:
        new = [hit for hit in hits if hit.value not in self._known and _may_echo(hit)]
        if not new:
            return
        # Neither one table nor any amount of numbers pushes out the credentials that came before.
        known = self._known | {hit.value: (_needle(hit.value), hit) for hit in new[: self._limit // 2]}
        kept = sorted(known.values(), key=lambda entry: entry[1].kind in _CREDENTIALS)[-self._limit :]
        needles = defaultdict(list)
        for needle, hit in kept:
            needles[needle].append(hit)
        known = {hit.value: (needle, hit) for needle, hit in kept}
        self._verdicts = {value: is_so for value, is_so in self._verdicts.copy().items() if value in known}
        self._known, self.needles = known, dict(needles)

    def may_find(self, data: bytes) -> bool:
        return bool(_counted(self.needles, data))

    def scan(self, data: bytes, named: Sequence[Hit] = ()) -> list[Hit]:
        """The places of each value that `data` holds more often than `named` accounts for."""
        if not (needles := self.needles):
            return []
        accounted = Counter(hit.value for hit in named)
        return [
            place._replace(kind=known.kind)
            for needle, count in _counted(needles, data).items()
            for known in needles[needle]
            if count > accounted[known.value] and self._hides(known.value)
            for place in _scanner_of(known.value).scan(data)
        ]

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


def _may_echo(hit: Hit) -> bool:
    is_number = hit.kind in _NUMBERS and hit.value.isdigit()
    return (is_number or hit.kind in _CREDENTIALS) and _MIN_CHARS <= len(hit.value) <= MAX_CHARS


def _needle(value: str) -> bytes:
    return max(compiled(_BETWEEN_WORDS).split(value.encode(errors="replace")), key=len)


def _counted(needles: dict[bytes, list[Hit]], data: bytes) -> dict[bytes, int]:
    if len(needles) <= _FEW:
        return {needle: data.count(needle) for needle in needles if needle in data}
    return Counter(filter(needles.__contains__, compiled(_BETWEEN_WORDS).split(data)))


@lru_cache(maxsize=256)
def _scanner_of(value: str) -> Scanner:
    return Scanner([rule_for(value, whole_word=len(value) < _UNMISTAKABLE_CHARS)], [])

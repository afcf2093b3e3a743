"""Finds values in JSON text: one fast pass for every rule's trigger, then a close look around each."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from backtrail.redact.custom import CustomPattern
from backtrail.redact.engine import Search, compiled, set_matcher
from backtrail.redact.escapes import Flat
from backtrail.redact.media import without_media
from backtrail.redact.rule import Hit, Rule
from backtrail.redact.stand_ins import stand_in_spans

_MARGIN_BYTES = 160
_EDGE_BYTES = 64
"""A value that ends this near the end of what was looked at may go on."""
_NEEDLESS_ESCAPE = r"\\+u00[2-7]"
"""An escaped ASCII character can hide any trigger."""
_JSON_SYNTAX = r"(?=.*[,:\[\]{}])(?:[-+\deE\s.,:\[\]{}]|true|false|null)+"
_STRING = r'"(?:[^"\\]++|\\.)*+"'


class Scanner:
    def __init__(self, rules: Sequence[Rule], custom: Sequence[CustomPattern]) -> None:
        self._rules, self._custom = rules, custom
        self._pattern = "|".join([_NEEDLESS_ESCAPE, *(rule.trigger for rule in rules)])
        self.may_find: Callable[[bytes], object] = bool if custom else _matcher(self._pattern)
        """False for most data, and then `scan` would find nothing."""

    @cached_property
    def _triggers(self) -> Search:
        return Search(self._pattern)

    @cached_property
    def _triggered(self) -> Callable[[bytes], list[int]]:
        return _matcher(*(rule.trigger for rule in self._rules))

    def scan(self, data: bytes) -> list[Hit]:
        """The values in `data`, in order and apart from each other."""
        hits = _without_syntax(data, list(self._built_in(data)))
        if self._custom:
            flat = Flat(data, 0, len(data))
            hits += _placed(flat, [hit for pattern in self._custom for hit in pattern.find(flat)])
        return apart(hits)

    def _built_in(self, data: bytes) -> Iterator[Hit]:
        text = without_media(data)
        trigger, read_to = self._triggers.first(text), 0
        while trigger:
            start, end = trigger
            while (trigger := self._triggers.first(text, end)) and trigger[0] < end + 2 * _MARGIN_BYTES:
                end = trigger[1]
            hits, read_to = self._around(data, start, end, read_to)
            yield from hits
            covered = max((hit.end for hit in hits if hit.start < end + _MARGIN_BYTES), default=0)
            if trigger and trigger[1] <= covered:
                trigger = self._triggers.first(text, covered - 1)

    def _around(self, data: bytes, start: int, end: int, read_to: int) -> tuple[list[Hit], int]:
        """The values by a trigger, and how far the far-reaching rules have now read."""
        reach, is_read = 2 * _MARGIN_BYTES, end < read_to
        while True:
            flat = Flat(data, max(0, start - _MARGIN_BYTES), end + reach)
            rules = [self._rules[index] for index in sorted(self._triggered(flat.text))]
            # What lies further off has a trigger of its own, and is seen here without its surroundings.
            found = [
                Hit(*span[:2], rule.kind, span[2])
                for rule in rules
                if not (rule.far_reaching and is_read)
                for span in rule.find(flat)
                if rule.far_reaching or flat.raw_offset(span[0]) < end + _MARGIN_BYTES
            ]
            if end + reach >= len(data) or all(hit.end < len(flat.text) - _EDGE_BYTES for hit in found):
                hits = [hit for hit in _placed(flat, found) if hit.end >= start and hit.end > hit.start]
                return hits, read_to
            reach *= 8
            if not is_read:
                read_to = end + reach - 2 * _MARGIN_BYTES


@lru_cache(maxsize=4)
def _matcher(*patterns: str) -> Callable[[bytes], list[int]]:
    """Each replay in a test suite has a redactor of its own, and compiling would be half of its time."""
    return set_matcher(patterns)


def apart(hits: list[Hit]) -> list[Hit]:
    """`hits` in order, each without what an earlier one covers."""
    kept: list[Hit] = []
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        covered = kept[-1].end if kept else 0
        if hit.end > covered:
            kept.append(hit if hit.start >= covered else hit._replace(start=covered))
    return kept


def _without_syntax(data: bytes, hits: list[Hit]) -> list[Hit]:
    """A secret such as `1,2,3,4` also matches a list of numbers, where no stand-in can go."""
    doubtful = {hit for hit in hits if re.fullmatch(_JSON_SYNTAX, hit.value)}
    if not doubtful:
        return hits
    quotes = [edge for string in compiled(_STRING).finditer(data) for edge in string.span()]
    return [hit for hit in hits if hit not in doubtful or bisect_right(quotes, hit.start) % 2]


def _placed(flat: Flat, hits: list[Hit]) -> Iterable[Hit]:
    """`hits` at their places in the document, without those that a redaction has already been at."""
    # After a backslash, the first letter of a stand-in reads as an escape.
    taken = stand_in_spans(flat.text.replace(b"\r" + b"edacted-", b"redacted-")) if hits else []
    for hit in hits:
        index = bisect_right(taken, hit.start, key=lambda span: span[1])
        if index == len(taken) or taken[index][0] >= hit.end:
            yield Hit(flat.raw_offset(hit.start), flat.raw_offset(hit.end), hit.kind, hit.value)

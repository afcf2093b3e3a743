"""The user's own patterns. Each sees one string or number at a time, so it cannot break the JSON."""

import re
from collections.abc import Iterator

import re2

from backtrail.errors import BacktrailError
from backtrail.redact.engine import compiled
from backtrail.redact.escapes import Flat
from backtrail.redact.rule import Hit
from backtrail.redact.stand_ins import NUMBER


class CustomPattern:
    def __init__(self, name: str, pattern: str, taken: frozenset[str]) -> None:
        self.kind = name.lower().replace("-", "_")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", self.kind) or self.kind in taken:
            raise BacktrailError(
                f"Bad setting: {name!r} cannot name a pattern in redact_patterns. Use up to 40 ASCII "
                f"letters, digits and underscores, other than: {', '.join(sorted(taken))}."
            )
        options = re2.Options()
        options.log_errors = False
        try:
            self._regex = re2.compile(pattern.encode(), options)
        except re2.error as error:
            raise BacktrailError(
                f"Bad setting: the pattern {name!r} in redact_patterns is not valid RE2 "
                f"({error.args[0].decode(errors='replace')}). RE2 has no look-around or back-references: "
                "to redact only part of a match, name that group `value`, as in `id=(?P<value>\\d+)`."
            ) from None
        self._group = self._regex.groupindex.get(b"value", 0)
        self._is_anchored = bool(re.search(r"(?<!\[)\^|\$|\\[Az]", pattern))

    def find(self, flat: Flat) -> Iterator[Hit]:
        """The values in `flat`, which is a whole document."""
        if not self._is_anchored and not self._regex.search(flat.text):
            return
        in_string = False
        for part in compiled(r'([^"\xf6-\xff]*+)(.?)').finditer(flat.text):
            for start, end in self._in_text(part[1]) if in_string else self._in_numbers(part[1]):
                start, end = part.start() + start, part.start() + end
                yield Hit(start, end, self.kind, flat.value(start, end))
            in_string ^= part[2] == b'"'

    def _in_text(self, text: bytes) -> Iterator[tuple[int, int]]:
        spans = (hit.span(self._group) for hit in self._regex.finditer(text))
        return (span for span in spans if span[0] < span[1])

    def _in_numbers(self, text: bytes) -> Iterator[tuple[int, int]]:
        return (hit.span() for hit in compiled(NUMBER).finditer(text) if self._regex.fullmatch(hit[0]))

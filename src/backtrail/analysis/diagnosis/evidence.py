"""Where a finding's evidence lies in the text that it was quoted from."""

import re
from collections.abc import Iterable
from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.findings import Finding

_JOINTS = re.compile(r"[“”…]| [→←] ")
_QUOTED = re.compile(r"“([^”]+)”")
_SHORTEST_QUOTE = 2
_SHORTEST_PART_OF_VALUE = 8


class Quotes:
    """The words that some findings quote. Evidence is on one line, may be cut, and may join several."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        parts = (
            part.strip()
            for finding in findings
            for source in (finding.evidence, *_QUOTED.findall(finding.summary))
            for part in _JOINTS.split(source)
        )
        self._quotes = sorted({part for part in parts if len(part) >= _SHORTEST_QUOTE}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, self._quotes))) if self._quotes else None

    def __bool__(self) -> bool:
        return bool(self._quotes)

    def find_in(self, text: str) -> list[tuple[int, int]]:
        return [hit.span() for hit in self._pattern.finditer(text)] if self._pattern else []

    def cover(self, value: Any) -> bool:
        """Whether a JSON value is quoted as a whole: all of it, or as much as there was room for."""
        if not self._quotes:
            return False
        text = _unspaced(as_text(value))
        quotes = (quote for quote in map(_unspaced, self._quotes) if len(quote) >= _SHORTEST_PART_OF_VALUE)
        return any(text.startswith(quote) or quote.endswith(f"({text})") for quote in quotes)


def _pattern(quote: str) -> str:
    """Any white space fits any other. `28` is not found in `13528`, though Chinese has no such borders."""
    before, after = (edge.isascii() and edge.isalnum() for edge in (quote[0], quote[-1]))
    words = r"\s+".join(map(re.escape, quote.split()))
    # A long quote may have been cut in the middle of a word.
    return r"(?<![A-Za-z0-9])" * before + words + r"(?![A-Za-z0-9])" * (after and len(quote) < 40)


def _unspaced(text: str) -> str:
    return "".join(text.split())

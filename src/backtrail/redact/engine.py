"""The two regular expression engines, both on UTF-8 bytes.

RE2 scans whole documents, at one speed whatever the pattern. The standard `re` is fifty times
slower but can look around, and sees only the surroundings of what RE2 found.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache

# The binding itself: the Python wrapper around it costs several times a short scan.
from re2 import _re2

_UNANCHORED = _re2.RE2.Anchor.UNANCHORED
_LONGEST_MATCH_BYTES = 2500
"""Of any that matters. One that starts this near the end of a search may hide an earlier, longer one."""


@cache
def compiled(pattern: str) -> re.Pattern[bytes]:
    """A standard pattern, compiled when it is first needed."""
    return re.compile(pattern.encode())


def _options() -> object:
    options = _re2.RE2.Options()
    options.encoding = _re2.RE2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    # Too small a cache of states makes RE2 fall back to a far slower engine. It fills only as needed.
    options.max_mem = 32 * 2**20
    return options


class Search:
    def __init__(self, pattern: str) -> None:
        regex = _re2.RE2(pattern.encode(), _options())
        if not regex.ok():
            raise ValueError("RE2 refused a built-in pattern")
        self._match = regex.Match

    def first(self, data: bytes, start: int = 0) -> tuple[int, int] | None:
        # To be sure of the leftmost match RE2 may read far past it, and so again for each match.
        reach = 2 * _LONGEST_MATCH_BYTES
        while True:
            end = min(start + reach, len(data))
            span: tuple[int, int] = self._match(_UNANCHORED, data, start, end)[0]
            if end == len(data) or 0 <= span[0] <= end - _LONGEST_MATCH_BYTES:
                return span if span[0] >= 0 else None
            reach *= 16


def set_matcher(patterns: Iterable[str]) -> Callable[[bytes], list[int]]:
    """A function that lists which of `patterns` occur. It says not where, and is the cheapest to call."""
    matcher = _re2.Set(_UNANCHORED, _options())
    if not (all(matcher.Add(pattern.encode()) >= 0 for pattern in patterns) and matcher.Compile()):
        raise ValueError("RE2 refused a built-in pattern")
    match: Callable[[bytes], list[int]] = matcher.Match
    return match

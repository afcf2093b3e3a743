"""The two regular expression engines, both on UTF-8 bytes.

RE2 scans whole documents, at a byte a nanosecond whatever the pattern. The standard `re` is fifty times
slower but can look around, and sees only the surroundings of what RE2 found.
"""

import re
from collections.abc import Iterable
from functools import cache

# The binding itself: the Python wrapper around it costs several times a short scan.
from re2 import _re2

UNANCHORED = _re2.RE2.Anchor.UNANCHORED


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
        self.match = regex.Match

    def first(self, data: bytes, start: int = 0) -> tuple[int, int] | None:
        span: tuple[int, int] = self.match(UNANCHORED, data, start, len(data))[0]
        return span if span[0] >= 0 else None


class SearchSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._set = _re2.Set(UNANCHORED, _options())
        for pattern in patterns:
            self._set.Add(pattern.encode())
        self._set.Compile()

    def matching(self, data: bytes) -> list[int]:
        """The positions of the patterns that occur in `data`."""
        return sorted(self._set.Match(data))

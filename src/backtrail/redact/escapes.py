"""A stretch of JSON text with the escapes of every depth undone at once.

Rules read this flat text, so none has to know how deeply JSON was put inside JSON. An escaped quote becomes
a byte that UTF-8 never uses and that tells its depth: a string ends at a quote no deeper than its first.
"""

from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

from backtrail.jsontext import loads
from backtrail.redact.engine import compiled

QUOTES = r"\x22\x27\xf6-\xff"
"""For a character class: single quotes, and double quotes of any depth."""
OPENS_STRING = r"(?![,:}\]])"
"""For after a quote: what follows does not show that it ends a string."""

_MARKS = b'"' + bytes(range(0xF6, 0x100))
_UNMARK = bytes.maketrans(_MARKS, b'"' * len(_MARKS))
_SHORT = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"/": b"/"}
_ESCAPE = r'(\\++(?:u[0-9a-fA-F]{4}|["nrtbf/]|))'


def depth_of(quote: bytes) -> int:
    return _MARKS.index(quote)


def quotes_to(depth: int) -> str:
    """For a character class: the double quotes that end a string opened at `depth`."""
    return "".join(f"\\x{mark:02x}" for mark in _MARKS[: depth + 1])


def _mark(depth: int) -> bytes:
    return _MARKS[min(depth, len(_MARKS) - 1) :][:1]


class Flat:
    def __init__(self, data: bytes, start: int, end: int) -> None:
        # Only a whole run of backslashes tells its depth.
        while start and data[start - 1] == ord("\\"):
            start -= 1
        self._data = data
        # Plain text and escapes by turns, and where each part starts.
        parts = compiled(_ESCAPE).split(data[start:end])
        self._raw_starts = list(accumulate(map(len, parts), initial=start))
        parts[1::2] = map(_undone, parts[1::2])
        self._flat_starts = list(accumulate(map(len, parts), initial=0))
        self.text = b"".join(parts)

    def raw_offset(self, offset: int) -> int:
        """Where in the document the flat text's `offset` lies. It is never inside an escape."""
        index = bisect_right(self._flat_starts, offset) - 1
        into_part = offset - self._flat_starts[index]
        if index % 2 and into_part and self.text[offset] in _MARKS:
            # Between a backslash of the text and the quote after it.
            return self._raw_starts[index + 1] - (1 << _MARKS.index(self.text[offset]))
        return self._raw_starts[index] + into_part

    def value(self, start: int, end: int, depth: int | None = None) -> str:
        """The text between two offsets. It is exact, backslashes included, if its `depth` is known."""
        if depth is not None:
            raw = self._data[self.raw_offset(start) : self.raw_offset(end)]
            try:
                text = raw.decode()
                for _ in range(depth + 1 if "\\" in text else 0):
                    text = loads(f'"{text}"')
            except ValueError:
                pass  # Quoted, but not by the rules of JSON.
            else:
                return text
        return self.text[start:end].translate(_UNMARK).decode(errors="replace")


@lru_cache(maxsize=8192)
def _undone(escape: bytes) -> bytes:
    code = escape.lstrip(b"\\")
    slashes = len(escape) - len(code)
    if code == b'"':
        # A quote at depth d has 2**d - 1 backslashes of its own. Any more are text before it.
        depth = (~slashes & (slashes + 1)).bit_length() - 1
        return b"\\" * (slashes >= 1 << depth) + _mark(depth)
    if len(code) < 5:
        return _SHORT.get(code, b"\\")
    character = chr(int(code[1:], 16)).encode(errors="surrogatepass")
    return _mark(slashes.bit_length()) if character == b'"' else character

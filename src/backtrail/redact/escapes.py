"""A stretch of JSON text with the escapes of every depth undone at once.

Rules read this flat text, so none has to know how deeply JSON was put inside JSON. An escaped quote becomes
a byte that UTF-8 never uses and that tells its depth: a string ends at a quote no deeper than its first.
"""

import re
from bisect import bisect_right

from backtrail.jsontext import loads
from backtrail.redact.engine import compiled

QUOTES = r"\x22\x27\xf6-\xff"
"""For a character class: single quotes, and double quotes of any depth."""
OPENS_STRING = r"(?![,:}\]])"
"""For after a quote: what follows does not show that it ends a string."""

_MARKS = b'"' + bytes(range(0xF6, 0x100))
_UNMARK = bytes.maketrans(_MARKS, b'"' * len(_MARKS))
_SHORT = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"/": b"/"}
_ESCAPE = r'(\\++)(u[0-9a-fA-F]{4}|["nrtbf/]|)'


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
        self._flat_marks, self._raw_marks = [0], [start]
        self.text = data[start:end]
        if b"\\" in self.text:
            self.text = compiled(_ESCAPE).sub(self._undo, self.text)

    def raw_offset(self, offset: int) -> int:
        """Where in the document the flat text's `offset` lies. It is never inside an escape."""
        index = bisect_right(self._flat_marks, offset) - 1
        return self._raw_marks[index] + offset - self._flat_marks[index]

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

    def _undo(self, hit: re.Match[bytes]) -> bytes:
        slashes, code = len(hit[1]), hit[2]
        start, end = self._raw_marks[0] + hit.start(), self._raw_marks[0] + hit.end()
        if code == b'"':
            # A quote at depth d has 2**d - 1 backslashes of its own. Any more are text before it.
            depth = (~slashes & (slashes + 1)).bit_length() - 1
            own = end - 2**depth
            before = self._put(b"\\", start, own) if own > start else b""
            return before + self._put(_mark(depth), own, end)
        if len(code) < 5:
            return self._put(_SHORT.get(code, b"\\"), start, end)
        character = chr(int(code[1:], 16)).encode(errors="surrogatepass")
        return self._put(_mark(slashes.bit_length()) if character == b'"' else character, start, end)

    def _put(self, flat: bytes, start: int, end: int) -> bytes:
        self._flat_marks.append(self._flat_marks[-1] + start - self._raw_marks[-1] + len(flat))
        self._raw_marks.append(end)
        return flat

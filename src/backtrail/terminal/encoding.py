"""Keeps output readable on a stream that is not UTF-8."""

import codecs
import io
from typing import TextIO

from rich.cells import cell_len

_ASCII = dict(zip("█▒░━─│├└·…→←‹›✓✗◆↻⚡×−±≈–↵“”", '#:.=-|+`-~><<>+x*@!x-~~-$""', strict=True))


def _nearest_ascii(error: UnicodeError) -> tuple[str, int]:
    """Each replacement is as wide as its character, so columns hold."""
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_ASCII.get(char, "?") * cell_len(char) for char in missing), error.end


codecs.register_error("backtrail.nearest_ascii", _nearest_ascii)


def allow_any_text(stream: TextIO) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backtrail.nearest_ascii")

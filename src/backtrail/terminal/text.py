"""Recorded text, made fit for a terminal: it stays text, and stand-ins are marked."""

import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.text import Text

from backtrail import redact
from backtrail.model.formatting import excerpt

if TYPE_CHECKING:
    from backtrail.analysis.diff_words import Piece

STAND_IN_MARKS = "‹›"
_CHANGE_MARKS = {"same": ("", ""), "removed": ("[-", "-]"), "added": ("{+", "+}")}

# Control characters but tab and newline, line separators, overrides of direction, and lone surrogates.
_HARMFUL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400


def harmless(text: str) -> str:
    """Replace each character that a terminal would obey with one that it shows."""
    return _HARMFUL.sub(_picture, text)


def _picture(found: re.Match[str]) -> str:
    code = ord(found[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"


def user_text(text: str, style: str = "") -> Text:
    """`text` with stand-ins between marks, which survive a pipe as colour does not."""
    text = harmless(text.replace("\r\n", "\n"))
    shown, position = Text(style=style), 0
    for start, end, *_ in getattr(redact, "find_stand_ins", lambda _: ())(text):
        shown.append(text[position:start])
        shown.append(text[start:end].join(STAND_IN_MARKS), "stand_in")
        position = end
    shown.append(text[position:])
    return shown


def one_line(value: Any, length: int = 200, style: str = "") -> Text:
    """Any value on one line of about `length` characters at most."""
    return user_text(excerpt(value, length), style)


def whole(value: Any, style: str = "") -> Text:
    """Any value in full: a string as it is, and anything else as JSON, indented if it is long."""
    if isinstance(value, str):
        return user_text(value, style)
    flat = json.dumps(value, ensure_ascii=False)
    return user_text(flat if len(flat) <= 60 else json.dumps(value, ensure_ascii=False, indent=2), style)


def word_changes(pieces: Iterable["Piece"]) -> Text:
    """A word diff as git writes it: `[-removed-]{+added+}`."""
    return Text().join(
        user_text(piece.text.join(_CHANGE_MARKS[piece.op]), "" if piece.op == "same" else piece.op)
        for piece in pieces
    )

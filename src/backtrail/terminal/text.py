"""Recorded text, made fit for a terminal: it stays text, and stand-ins are marked."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from backtrail.jsontext import dumps
from backtrail.model.formatting import excerpt
from backtrail.redact.stand_ins import find_stand_ins

if TYPE_CHECKING:
    from rich.text import Text

    from backtrail.analysis.diff.words import Piece

Line = list[tuple[str, str]]
"""Pieces of harmless text, each with the name of its style."""

STAND_IN_MARKS = "‹›"
_CHANGE_MARKS = {"same": ("", ""), "removed": ("[-", "-]"), "added": ("{+", "+}")}

# Control characters but tab and newline, line separators, overrides of direction, and lone surrogates.
_HARMFUL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400


_TONES = {
    word: tone
    for tone, words in {
        "good": "ok healthy faithful passed recovered",
        "warn": "degraded paused cancelled medium undecided",
        "bad": "failed crashed error timeout high unhealthy diverged",
        "llm": "running",
        "muted": "low",
    }.items()
    for word in words.split()
}


def tone(word: str) -> str:
    """The style of a status, severity, health or verdict."""
    return _TONES.get(word, "")


def harmless(text: str) -> str:
    """Replace each character that a terminal would obey with one that it shows."""
    return _HARMFUL.sub(_picture, text)


def _picture(found: re.Match[str]) -> str:
    code = ord(found[0])
    return chr(_CONTROL_PICTURES + code) if code < 0x20 else "\ufffd"


def marked(text: str, style: str = "") -> Line:
    """`text` made harmless, with stand-ins between marks, which survive a pipe as colour does not."""
    text = harmless(text.replace("\r\n", "\n"))
    line, position = [], 0
    for start, end, *_ in find_stand_ins(text):
        line += [(text[position:start], style), (text[start:end].join(STAND_IN_MARKS), "stand_in")]
        position = end
    return [*line, (text[position:], style)] if text else []


def in_full(value: Any) -> str:
    """A string as it is, and anything else as JSON, indented if it is long."""
    if isinstance(value, str):
        return value
    encoded = dumps(value)
    return msgspec.json.format(encoded, indent=2 if len(encoded) > 64 else 0).decode()


def user_text(text: str, style: str = "") -> "Text":
    """`marked`, for Rich's own renderables."""
    from rich.text import Text

    return Text.assemble(*marked(text), style=style)


def one_line(value: Any, length: int = 200, style: str = "") -> "Text":
    """Any value on one line of about `length` characters at most."""
    return user_text(excerpt(value, length), style)


def changed_words(pieces: Iterable["Piece"]) -> Line:
    """A word diff as git writes it: `[-removed-]{+added+}`."""
    styled = (marked(p.text.join(_CHANGE_MARKS[p.op]), "" if p.op == "same" else p.op) for p in pieces)
    return [part for line in styled for part in line]

"""JSON in and out, for text that Backtrail did not write and cannot trust to be well formed."""

import re
from typing import Any

import msgspec

dumps = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode

# Escaped backslashes and whole pairs are consumed first, so that only a real lone surrogate is captured.
_LONE_SURROGATE = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"


def loads(text: bytes | str | msgspec.Raw) -> Any:
    """Parse JSON, or raise `ValueError`. A lone surrogate becomes its visible escape, safe to print."""
    try:
        return _decode(text)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeEncodeError):
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text)
        return _decode(re.sub(_LONE_SURROGATE, lambda hit: b"\\" + hit[1] if hit[1] else hit[0], data))


def loads_or_text(text: str) -> Any:
    """The value that `text` spells, or the text itself if it is not JSON."""
    try:
        return loads(text)
    except ValueError:
        return text


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()

"""JSON in and out, for text that Backtrail did not write and cannot trust to be well formed."""

import re
from typing import Any

import msgspec

dumps = msgspec.json.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode

_LONE_SURROGATE = rb"(?i)\\ud(?:[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f]..)"
_MAX_MENDED = 1_000_000


def loads(text: bytes | str | msgspec.Raw) -> Any:
    """Parse JSON, or raise `ValueError`. A lone surrogate becomes its visible escape, safe to print."""
    try:
        return _decode(text)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeEncodeError):
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text)
        return _decode(mend_surrogates(data))


def mend_surrogates(data: bytes) -> bytes:
    """JSON text in which each lone surrogate has become its visible escape."""
    if b"\0" in data:
        return data
    # No JSON holds a NUL, so one can stand in for each escaped backslash meanwhile.
    mended = re.sub(_LONE_SURROGATE, rb"\\\g<0>", data.replace(b"\\\\", b"\0"), count=_MAX_MENDED)
    return mended.replace(b"\0", b"\\\\")


def loads_or_text(text: str) -> Any:
    """The value that `text` spells, or the text itself if it is not JSON."""
    try:
        return loads(text)
    except ValueError:
        return text


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()

"""How large and how deep outside data may be. Each check costs far less than parsing would."""

from codecs import iterdecode
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from msgspec import Raw, json

from backtrail.errors import BacktrailError
from backtrail.jsontext import loads, mend_surrogates

MAX_DOCUMENT_BYTES = 256 * 2**20
"""Of one JSON document, one line of JSON Lines or one protobuf message, after decompression."""
MAX_DEPTH = 350
"""Above what a recording can reach, and below what Python's stack can follow."""
MAX_EMBEDDED_DEPTH = 100
MAX_PARTS = 3_000_000
MAX_RECORDS = 50_000
"""The values, and the spans or log records, of one request to the server."""

_NOT_JSON_MARKS = bytes(set(range(256)) - set(b",[{"))
_NOT_SMALL = bytes(range(32, 256))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_WINDOW_BYTES = 2**18
_skim = json.Decoder(Raw).decode


class TooLargeError(BacktrailError):
    """Input that is past a limit of size."""


def checked_json(data: bytes) -> Raw:
    """`data`, once it is known to be one JSON value, or `ValueError`. Nothing in it is built yet."""
    check_text(data)
    try:
        return _skim(data)
    except ValueError:
        return _skim(mend_surrogates(data))


def check_text(data: bytes) -> None:
    """Raise `ValueError` unless `data` is UTF-8, and nested no deeper than the limit."""
    try:
        for _ in iterdecode(_windows(data), "utf-8"):
            pass
    except UnicodeDecodeError:
        raise ValueError("the text is not UTF-8. Save it as UTF-8") from None
    check_depth(data)


def embedded(value: Any) -> Any:
    """The object or list that a string spells. Anything else comes back as it is."""
    if type(value) is not str or not value[:16].lstrip().startswith(("{", "[")):
        return value
    try:
        data = value.encode()
        check_depth(data, MAX_EMBEDDED_DEPTH)
        return loads(data)
    except ValueError:
        return value


def check_depth(data: bytes, limit: int = MAX_DEPTH) -> None:
    if len(data) <= limit or data.count(b"[") + data.count(b"{") <= limit:
        return
    structure = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    depth, in_string = 0, 0
    for window in _windows(structure):
        parts = window.split(b'"')
        brackets = b"".join(parts[in_string::2])
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=depth))
        if max(depths) > limit:
            raise ValueError(f"JSON is nested more than {limit} levels deep")
        depth, in_string = depths[-1], (in_string + len(parts) - 1) % 2


def check_parts(data: bytes, *, is_json: bool) -> None:
    """Millions of tiny values take far more memory once parsed than their bytes do.

    In JSON each follows a comma or a bracket. In protobuf each has a byte below 32 for its length.
    """
    if len(data) <= MAX_PARTS:
        return
    if len(data.translate(None, _NOT_JSON_MARKS if is_json else _NOT_SMALL)) > MAX_PARTS:
        raise TooLargeError(f"it has over {MAX_PARTS:,} parts")


def _windows(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _WINDOW_BYTES] for start in range(0, len(data), _WINDOW_BYTES))

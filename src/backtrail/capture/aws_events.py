"""Amazon's binary event streams as server-sent events and back, so that they can be redacted and read.

A message is its length, the length of its headers, a checksum, the headers, a payload and a checksum.
"""

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterable
from zlib import crc32

from backtrail.jsontext import dumps, loads

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_TEXT = b"\x07"
"""The type of every header that Bedrock sends."""
_WRAPPER = b"chunk"
"""An event that holds one of the model's own, in base64."""
_FAILURE = b"exception "


def to_text(chunks: Iterable[bytes]) -> list[bytes]:
    """The events that each chunk completes. Raises `ValueError` unless they all hold JSON."""
    texts, pending = [], b""
    for chunk in chunks:
        events, start, pending = [], 0, pending + chunk
        while len(pending) - start >= _PRELUDE.size:
            length, headers_length, _ = _PRELUDE.unpack_from(pending, start)
            if length < _PRELUDE.size + _CHECKSUM.size:
                raise ValueError("A message is shorter than its own framing")
            if start + length > len(pending):
                break
            message = pending[start + _PRELUDE.size : start + length - _CHECKSUM.size]
            events.append(_as_event(_read_headers(message[:headers_length]), message[headers_length:]))
            start += length
        texts.append(b"".join(events))
        pending = pending[start:]
    return texts


def to_message(event: bytes) -> bytes:
    name, _, payload = event.removeprefix(b"event: ").rstrip().partition(b"\ndata: ")
    if name == _WRAPPER:
        payload = dumps({"bytes": b64encode(payload).decode()})
    kind = b"exception" if name.startswith(_FAILURE) else b"event"
    given = {
        b":%s-type" % kind: name.removeprefix(_FAILURE),
        b":content-type": b"application/json",
        b":message-type": kind,
    }
    headers = b"".join(
        len(key).to_bytes() + key + _TEXT + len(value).to_bytes(2) + value for key, value in given.items()
    )
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM.size, len(headers))
    return _checked(_checked(lengths) + headers + payload)


def _as_event(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    name = headers.get(b":event-type") or _FAILURE + headers.get(b":exception-type", b"")
    value = loads(payload)
    if name == _WRAPPER and isinstance(value, dict) and isinstance(value.get("bytes"), str):
        value = loads(b64decode(value["bytes"]))
    return b"event: %s\ndata: %s\n\n" % (name, dumps(value))


def _read_headers(data: bytes) -> dict[bytes, bytes]:
    headers = {}
    while data:
        key, data = data[1 : 1 + data[0]], data[1 + data[0] :]
        if not data.startswith(_TEXT):
            raise ValueError("A header is not text")
        end = 3 + int.from_bytes(data[1:3])
        headers[key], data = data[3:end], data[end:]
    return headers


def _checked(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(crc32(data))

"""What the body of a request holds, so that replay can tell a changed one from the recorded one."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from backtrail.jsontext import dumps, loads_or_text

MAX_TEXT_BYTES = 16 * 2**20
_MAX_JSON_BYTES = 500_000
"""A longer one may have more items than a recorded value can."""


def describe_body(body: bytes) -> Any:
    """JSON as data and text as it is, so that both are redacted. Anything else by its hash."""
    if len(body) <= MAX_TEXT_BYTES:
        with suppress(UnicodeDecodeError):
            return loads_or_text(body.decode()) if len(body) <= _MAX_JSON_BYTES else body.decode()
    return f"file {xxh3_128_hexdigest(body)}"


class Upload:
    """A body that can be read only once, and is therefore known only when it has been sent."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        # A form's boundary is random.
        self._boundary: bytes = getattr(stream, "boundary", b"")
        self._start = bytearray()
        self._digest = xxh3_128()

    def __iter__(self) -> Iterator[bytes]:
        return map(self._see, self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield self._see(chunk)

    def body(self) -> bytes:
        """What has passed, or what `describe_body` would make of it if that is too much to keep."""
        if len(self._start) <= MAX_TEXT_BYTES:
            return bytes(self._start)
        return f"file {self._digest.hexdigest()}".encode()

    def _see(self, chunk: bytes) -> bytes:
        content = bytes(chunk).replace(self._boundary, b"") if self._boundary else chunk
        self._digest.update(content)
        if len(self._start) <= MAX_TEXT_BYTES:
            self._start += content
        return chunk


def describe_form(stream: Any) -> bytes | None:
    """The fields of httpx's multipart stream as JSON, or `None` if they cannot be read ahead.

    A file is known by a hash of its content. Its name and the boundary are left out: both are often random.
    """
    try:
        return dumps([{field.name: _content(field)} for field in stream.fields])
    except (AttributeError, OSError, ValueError):
        return None


def _content(field: Any) -> str:
    if not hasattr(field, "file"):
        return str(field.value)
    # httpx rewinds a file before it sends it. One that cannot be rewound is only the client's to read.
    if not isinstance(field.file, str | bytes) and not field.file.seekable():
        raise ValueError("The file cannot be rewound")
    digest = xxh3_128()
    for chunk in field.render_data():
        digest.update(chunk)
    return f"file {digest.hexdigest()}"

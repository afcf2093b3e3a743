"""What the body of a request holds, so that replay can tell a changed one from the recorded one."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from backtrail.errors import Halt
from backtrail.jsontext import dumps, loads_or_text

MAX_TEXT_BYTES = 16 * 2**20
_MAX_JSON_BYTES = 500_000
"""A longer one may have more items than a recorded value can."""
_BLOCK_BYTES = 2**14


def describe_body(body: bytes) -> Any:
    """JSON as data and text as it is, so that both are redacted. Anything else by its hash."""
    if len(body) <= MAX_TEXT_BYTES:
        with suppress(UnicodeDecodeError):
            return loads_or_text(body.decode()) if len(body) <= _MAX_JSON_BYTES else body.decode()
    return f"file {xxh3_128_hexdigest(body)}"


def peek(body: Any) -> bytes | None:
    """What a client will send for `body`, if that can be known without using it up."""
    if hasattr(body, "read") and not hasattr(body, "__aiter__"):
        try:
            body = _rest_of(body)
        except (AttributeError, OSError, ValueError):
            return None
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else None


def _rest_of(file: Any) -> Any:
    # A file that cannot be rewound raises here, before any of it is read.
    file.seek(start := file.tell())
    try:
        return file.read()
    finally:
        file.seek(start)


class Upload:
    """A body that can be read only once. Its call cannot begin before it is known, so it is used up first.

    That is done in a block, where this stands in for the attribute `name` of `holder`. If `ahead`, the block
    only reads it. Otherwise it sends the request, as the program would, and sets `response`.
    """

    def __init__(self, holder: object, name: str, *, ahead: bool, whole: bool) -> None:
        self.ahead = ahead
        self.response: Any = None
        self._error: BaseException | None = None
        self._holder, self._name, self._whole = holder, name, whole
        self._stream = getattr(holder, name)
        # A form's boundary is random.
        self._boundary: bytes = getattr(self._stream, "boundary", b"")
        self._start = bytearray()
        self._digest = xxh3_128()

    def __enter__(self) -> None:
        setattr(self._holder, self._name, self)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if getattr(self._holder, self._name) is self:
            setattr(self._holder, self._name, self._stream)
        self._error = error
        return not isinstance(error, Halt)

    def __iter__(self) -> Iterator[bytes]:
        stream = self._stream
        chunks = iter(lambda: stream.read(_BLOCK_BYTES) or None, None) if hasattr(stream, "read") else stream
        return map(self._see, chunks)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield self._see(chunk)

    @property
    def is_settled(self) -> bool:
        """The request is not to be sent again: `outcome` takes the place of sending it."""
        return not self.ahead or self._error is not None

    def outcome(self, *_: object, **__: object) -> Any:
        if self._error is not None:
            raise self._error
        return self.response

    async def outcome_async(self, *_: object, **__: object) -> Any:
        return self.outcome()

    def body(self) -> bytes:
        """What has passed, or what `describe_body` would make of it if that is too much to keep."""
        return bytes(self._start) if self._is_kept() else f"file {self._digest.hexdigest()}".encode()

    def _is_kept(self) -> bool:
        return self._whole or len(self._start) <= MAX_TEXT_BYTES

    def _see(self, chunk: Any) -> Any:
        content = chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        if self._boundary:
            content = bytes(content).replace(self._boundary, b"")
        self._digest.update(content)
        if self._is_kept():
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

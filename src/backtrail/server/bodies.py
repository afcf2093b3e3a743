"""Request bodies, within limits of size, time and memory."""

import asyncio
import io
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

T = TypeVar("T")

MAX_BODY_BYTES = 64 * 2**20
"""Before decompression, and after."""
MAX_WAITING_BYTES = 2 * MAX_BODY_BYTES
MAX_WAITING_REQUESTS = 64
RETRY_AFTER = {"retry-after": "1"}
_MAX_FORM_BYTES = 256 * 1024
_UPLOAD_TIMEOUT_S = 60
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_MAX_MEMBERS = 16
"""Packed streams may be joined end to end, and millions of empty ones would hold up every sender."""


class Uploads:
    """Handles one upload at a time, so that memory holds one unpacked body however many arrive."""

    def __init__(self) -> None:
        self.waiting_requests = 0
        self._waiting_bytes = 0
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="backtrail-ingest")

    async def handle(self, request: Request, work: Callable[[bytes], T]) -> T:
        """The result of `work` on the unpacked body. Raises the HTTP error if it is refused."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._waiting_bytes += size
            if self._waiting_bytes > MAX_WAITING_BYTES:
                raise _behind()

        encoding = request.headers.get("content-encoding", "").strip().lower()
        try:
            body = await _read_body(request, MAX_BODY_BYTES, hold)
            return await self._in_turn(lambda: work(_unpacked(body, encoding)))
        finally:
            self._waiting_bytes -= held

    async def _in_turn(self, work: Callable[[], T]) -> T:
        if self.waiting_requests >= MAX_WAITING_REQUESTS:
            raise _behind()
        self.waiting_requests += 1
        try:
            return await asyncio.wrap_future(self._worker.submit(work))
        finally:
            self.waiting_requests -= 1

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)


async def read_form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await _read_body(request, _MAX_FORM_BYTES)).decode(errors="replace")))


async def _read_body(request: Request, limit: int, on_chunk: Callable[[int], None] = lambda _: None) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    body = io.BytesIO()
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_S):
            async for chunk in request.stream():
                on_chunk(body.write(chunk))
                if body.tell() > limit:
                    raise _too_large(limit)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The body did not arrive.") from None
    return body.getvalue()


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body is over {limit:,} bytes, packed or unpacked. Send smaller batches.")


def _behind() -> HTTPException:
    return HTTPException(503, "The server is behind. Send this again.", RETRY_AFTER)


def _unpacked(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise HTTPException(415, "Content-Encoding must be gzip or deflate.")
    data = b""
    for _ in range(_MAX_MEMBERS):
        stream = zlib.decompressobj(_WINDOW_BITS[encoding])
        with suppress(zlib.error):
            data += stream.decompress(body, MAX_BODY_BYTES + 1 - len(data))
        if len(data) > MAX_BODY_BYTES:
            raise _too_large(MAX_BODY_BYTES)
        if not stream.eof:
            raise HTTPException(400, f"The body is not valid {encoding}.")
        if not (body := stream.unused_data):
            return data
    raise HTTPException(400, f"The body is over {_MAX_MEMBERS} {encoding} streams joined together.")

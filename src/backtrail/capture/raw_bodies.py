"""Bodies in the form of urllib3's response, which `requests` and botocore both read from."""

import io
from collections.abc import Iterator
from typing import Any

from backtrail.capture.exchange import Exchange
from backtrail.capture.responses import served_chunks
from backtrail.model.wire import WireResponse


class Watched:
    """Stands in for the response, and sees what is read from it."""

    def __init__(self, exchange: Exchange, inner: Any) -> None:
        self._exchange = exchange
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_exchange", "_inner"):
            vars(self)[name] = value
        else:
            setattr(self._inner, name, value)

    def stream(self, *args: Any, **options: Any) -> Iterator[bytes]:
        return self._exchange.watch(self._inner.stream(*args, **options))

    def read(self, amt: int | None = None, *args: Any, **options: Any) -> bytes:
        try:
            data: bytes = self._inner.read(amt, *args, **options)
        except BaseException as error:
            self._exchange.close_after(error)
            raise
        self._exchange.feed(data)
        if amt is None or amt < 0 or (amt and not data):
            self._exchange.close(complete=True)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._exchange.close()
        self._inner.close()


class Served(io.IOBase):
    def __init__(self, wire: WireResponse) -> None:
        self._chunks = served_chunks(wire)
        self._unread = b""

    def stream(self, *_: Any, **__: Any) -> Iterator[bytes]:
        return self._chunks

    def read(self, amt: int | None = None, *_: Any, **__: Any) -> bytes:
        wants_all = amt is None or amt < 0
        while (wants_all or len(self._unread) < (amt or 0)) and (chunk := next(self._chunks, b"")):
            self._unread += chunk
        data = self._unread if wants_all else self._unread[:amt]
        self._unread = self._unread[len(data) :]
        return data

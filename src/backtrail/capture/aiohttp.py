"""Model calls through `aiohttp`, which Gemini's async client uses whenever that is installed."""

import asyncio
from collections.abc import AsyncIterable, Awaitable
from functools import partial
from http import HTTPStatus
from io import IOBase
from types import ModuleType, SimpleNamespace
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from backtrail.capture import unfit
from backtrail.capture.exchange import Exchange, open_exchange, open_upload
from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.responses import served_chunks_async
from backtrail.capture.traffic import Request
from backtrail.capture.uploads import peek
from backtrail.model.wire import WireResponse
from backtrail.providers import protocol_for
from backtrail.record.context import Scope
from backtrail.record.drivers import wait_async

_UNREADABLE = (
    "A model's request went through aiohttp from a source that only aiohttp can read, so it cannot be "
    "recorded or held back. Pass bytes, a file on disk or an async iterator as `data`."
)


def install(module: ModuleType) -> None:
    hook(module.ClientSession, "_request")(_request)
    hook(module.ClientSession, "_ws_connect")(_websocket)


def _websocket(scope: Scope, original: Original, session: Any, url: Any, **_: Any) -> None:
    unfit.note_websocket(scope, URL(url).path)


def _request(
    scope: Scope, original: Original, session: Any, method: str, str_or_url: Any, **options: Any
) -> Proceed | None:
    # The library's own check comes first, with its own error.
    if scope.transporting or not isinstance(str_or_url, str | URL) or method.upper() != "POST":
        return None
    try:
        url = session._build_url(str_or_url)
    except ValueError:
        return None
    if protocol_for("POST", url.path) is None:
        return None
    given = options.get("json")
    data = options.get("data") if given is None else session.json_serialize(given)
    body = peek(data._value if isinstance(data, aiohttp.Payload) else data)
    if body is None and not isinstance(data, AsyncIterable):
        if isinstance(data, IOBase | aiohttp.Payload) and not isinstance(data, aiohttp.MultipartWriter):
            unfit.mark_run(scope.recorder, _UNREADABLE, stop=scope.within is None)
        return None
    request = Request(
        method="POST",
        host=url.authority.rpartition("@")[2],
        path=url.path,
        query=url.query_string,
        headers=CIMultiDict(options.get("headers") or {}),
        body=body,
        timeout_s=getattr(options.get("timeout"), "total", None),
    )
    return partial(_send, original, session, url, request)


async def _send(original: Original, session: Any, url: URL, request: Request) -> Any:
    # Put off, so that a failure is recorded as the response that it is.
    check = original.keywords.get("raise_for_status")
    check = session.raise_for_status if check is None else check
    send: Original = partial(original, raise_for_status=False)
    if upload := open_upload(request, SimpleNamespace(data=original.keywords.get("data")), "data"):
        with upload:
            upload.response = [chunk async for chunk in upload] if upload.ahead else await send(data=upload)
        request = request._replace(body=upload.body())
        send = partial(upload.outcome_async) if upload.is_settled else partial(send, data=request.body)
    exchange = open_exchange(request, _translate, only_models=True)
    response = await (send() if exchange is None else _attempt(exchange, send, session, url))
    if callable(check):
        await check(response)
    elif check:
        response.raise_for_status()
    return response


async def _attempt(exchange: Exchange, send: Original, session: Any, url: URL) -> Any:
    directive = exchange.directive
    with exchange:
        await wait_async(directive)
        if directive.instead:
            response: Any = _Served(exchange, url, directive.instead())
        else:
            response = await _edited(send, session, url, exchange)()
            headers = [(str(name), value) for name, value in response.headers.items()]
            if directive.alter:
                response = _Served(
                    exchange, url, exchange.altered(response.status, headers, await response.read())
                )
            else:
                exchange.respond(response.status, headers)
                response.content = _Content(exchange, response.content)
    return response


def _edited(original: Original, session: Any, url: URL, exchange: Exchange) -> Original:
    if (edited := exchange.edited()) is None:
        return original
    path, body = edited
    headers = CIMultiDict(original.keywords.get("headers") or {})
    headers.setdefault("content-type", "application/json")
    headers.popall("content-length", None)
    options = original.keywords | {"data": body, "json": None, "headers": headers}
    return partial(original.func, session, "POST", url.with_path(path).with_query(url.query), **options)


def _translate(error: OSError) -> Exception:
    kind = aiohttp.ServerTimeoutError if isinstance(error, TimeoutError) else aiohttp.ServerDisconnectedError
    return kind(str(error))


class _Content:
    """Stands in for a response's `StreamReader`, and sees what the program reads from it."""

    # These only call the reading methods below.
    __aiter__: Any = aiohttp.StreamReader.__aiter__
    iter_any: Any = aiohttp.StreamReader.iter_any
    iter_chunked: Any = aiohttp.StreamReader.iter_chunked
    iter_chunks: Any = aiohttp.StreamReader.iter_chunks

    def __init__(self, exchange: Exchange, reader: aiohttp.StreamReader) -> None:
        self._exchange = exchange
        self._reader = reader

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._reader, name)
        if name in ("read", "readany", "readchunk", "readexactly", "readline", "readuntil"):
            return lambda *args, **kwargs: self._watch(method(*args, **kwargs))
        return method

    def set_exception(self, *error: Any) -> None:
        """How a response that is closed or released tells its reader."""
        self._exchange.close()
        self._reader.set_exception(*error)

    async def _watch(self, reading: Awaitable[Any]) -> Any:
        try:
            result = await reading
        except BaseException as error:
            self._exchange.close_after(error)
            raise
        self._exchange.feed(result[0] if isinstance(result, tuple) else result)
        if self._reader.at_eof():
            self._exchange.close(complete=True)
        return result


class _ServedReader(aiohttp.StreamReader):
    """Takes each recorded chunk when it would otherwise wait for the network."""

    def __init__(self, wire: WireResponse) -> None:
        connection: Any = SimpleNamespace(pause_reading=lambda: None, resume_reading=lambda **_: None)
        super().__init__(connection, 2**30, loop=asyncio.get_running_loop())
        self._served = served_chunks_async(wire)

    async def _wait(self, func_name: str) -> None:
        if (data := await anext(self._served, None)) is None:
            self.feed_eof()
        else:
            self.feed_data(data)


class _Served(aiohttp.ClientResponse):
    def __init__(self, exchange: Exchange, url: URL, wire: WireResponse) -> None:
        exchange.respond(wire.status, wire.headers)
        self._cache, self._traces, self._loop = {}, [], asyncio.get_running_loop()
        self.method, self._url, self._real_url = "POST", url, url
        self._request_info = aiohttp.RequestInfo(url, "POST", CIMultiDictProxy(CIMultiDict()), url)
        self.version, self.status = aiohttp.HttpVersion11, wire.status
        self.reason = next((status.phrase for status in HTTPStatus if status == wire.status), "")
        self._headers = CIMultiDictProxy(CIMultiDict(wire.headers))
        self._raw_headers = tuple((name.encode(), value.encode()) for name, value in wire.headers)
        self.content = _Content(exchange, _ServedReader(wire))  # type: ignore[assignment]

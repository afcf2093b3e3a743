"""`httpx` and `httpx2`, hooked below the SDKs' retries and above any custom transport."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.exchange import Exchange, Request, empty_success, open_exchange, served_chunks
from backtrail.capture.frames import Chunk
from backtrail.capture.patching import Function, patch
from backtrail.model.wire import WireResponse
from backtrail.record.context import using
from backtrail.record.drivers import wait, wait_async
from backtrail.record.seam import Directive

_PERFORM = Directive()


def install(httpx: ModuleType) -> None:
    # The clients check that a body is an instance of their own library's stream classes.
    body_class = type("RecordedBody", (_Body, httpx.SyncByteStream, httpx.AsyncByteStream), {})
    for client_class in (httpx.Client, httpx.AsyncClient):

        @patch(client_class, "_transport_for_url")
        def _(transport_for_url: Function) -> Function:
            return lambda client, url: _Transport(httpx, body_class, transport_for_url(client, url))


class _Transport:
    def __init__(self, httpx: ModuleType, body_class: type["_Body"], inner: Any) -> None:
        self._httpx = httpx
        self._body_class = body_class
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def handle_request(self, request: Any) -> Any:
        if (exchange := open_exchange(described := self._describe(request))) is None:
            return self._answer_upload(described) or self._inner.handle_request(request)
        directive = exchange.directive or _PERFORM
        with self._attempt(exchange, request):
            wait(directive)
            if directive.instead:
                return self._serve(exchange, directive.instead())
            response = self._inner.handle_request(self._edited(request, directive))
            if directive.alter:
                response.read()
            return self._watch(exchange, response, directive)

    async def handle_async_request(self, request: Any) -> Any:
        if (exchange := open_exchange(described := self._describe(request))) is None:
            return self._answer_upload(described) or await self._inner.handle_async_request(request)
        directive = exchange.directive or _PERFORM
        with self._attempt(exchange, request):
            await wait_async(directive)
            if directive.instead:
                return self._serve(exchange, directive.instead())
            response = await self._inner.handle_async_request(self._edited(request, directive))
            if directive.alter:
                await response.aread()
            return self._watch(exchange, response, directive)

    @contextmanager
    def _attempt(self, exchange: Exchange, request: Any) -> Iterator[None]:
        try:
            # In the call's own scope, so that a client inside this transport is not recorded again.
            with using(exchange.call.scope):
                yield
        except BaseException as error:
            if type(error) is TimeoutError and exchange.directive and exchange.directive.instead:
                # A director knows no client library, and the SDK above expects this one's error.
                exchange.fail(timeout := self._httpx.ReadTimeout(str(error), request=request))
                raise timeout from None
            exchange.fail(error)
            raise

    def _describe(self, request: Any) -> Request:
        try:
            body = request.content
        except self._httpx.RequestNotRead:
            body = None
        url, timeout_s = request.url, request.extensions.get("timeout", {}).get("read")
        return Request(
            request.method,
            url.netloc.decode(),
            url.path,
            url.query.decode(),
            request.headers,
            body,
            timeout_s,
        )

    def _answer_upload(self, request: Request) -> Any:
        return (answer := empty_success(request)) and self._httpx.Response(answer.status)

    def _edited(self, request: Any, directive: Directive) -> Any:
        if directive.input is None:
            return request
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
        return self._httpx.Request(
            request.method,
            request.url,
            headers=headers,
            content=directive.input,
            extensions=request.extensions,
        )

    def _watch(self, exchange: Exchange, response: Any, directive: Directive) -> Any:
        if not response.is_closed:
            encoding = response.headers.get("content-encoding")
            decode = partial(self._decode, encoding) if encoding else None
            exchange.respond(response.status_code, response.headers.multi_items(), decode)
            response.stream = self._body_class(exchange, response.stream)
            return response
        exchange.respond(response.status_code, response.headers.multi_items())
        exchange.feed(response.content)
        if directive.alter:
            return self._serve(exchange, directive.alter(exchange.take()))
        exchange.close(complete=True)
        return response

    def _serve(self, exchange: Exchange, wire: WireResponse) -> Any:
        exchange.respond(wire.status, wire.headers)
        headers = [(name.encode(), value.encode()) for name, value in wire.headers]
        return self._httpx.Response(
            wire.status, headers=headers, stream=self._body_class(exchange, _Served(wire))
        )

    def _decode(self, encoding: str, chunks: list[Chunk]) -> Iterator[Chunk]:
        arrived_ms = 0.0

        def compressed() -> Iterator[bytes]:
            nonlocal arrived_ms
            for chunk in chunks:
                arrived_ms = chunk.ms
                yield chunk.data

        response = self._httpx.Response(200, headers={"content-encoding": encoding}, content=compressed())
        # A body that was left early ends in the middle of a block.
        with suppress(self._httpx.DecodingError):
            for data in response.iter_bytes():
                yield Chunk(arrived_ms, data)


class _Body:
    """Hands each chunk on as it arrives. The attempt ends when the body is closed, read or not."""

    def __init__(self, exchange: Exchange, inner: Any) -> None:
        self._exchange = exchange
        self._inner = inner

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            for data in self._inner:
                self._exchange.feed(data)
                yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._reading():
            async for data in self._inner:
                self._exchange.feed(data)
                yield data

    def close(self) -> None:
        self._exchange.close()
        self._inner.close()

    async def aclose(self) -> None:
        self._exchange.close()
        await self._inner.aclose()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._exchange.close(error=None if isinstance(error, GeneratorExit) else error)
            raise
        self._exchange.close(complete=True)


class _Served:
    def __init__(self, response: WireResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        return iter(served_chunks(self._response))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for data in self:
            yield data

    def close(self) -> None: ...

    async def aclose(self) -> None: ...

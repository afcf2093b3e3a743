"""`httpx` and `httpx2`, hooked below the SDKs' retries and above any custom transport."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.exchange import Exchange, is_held_back, open_exchange, open_upload
from backtrail.capture.patching import Function, patch
from backtrail.capture.responses import served_chunks, served_chunks_async
from backtrail.capture.traffic import Request
from backtrail.capture.uploads import Upload, describe_form
from backtrail.model.wire import WireResponse
from backtrail.record.drivers import wait, wait_async

_FRAMING = (b"content-length", b"transfer-encoding")


def install(httpx: ModuleType) -> None:
    # The clients check that a body is an instance of their own library's stream classes.
    streams = (httpx.SyncByteStream, httpx.AsyncByteStream)
    body_class = type("RecordedBody", (_Body, *streams), {})
    upload_class = type("Upload", (Upload, *streams), {})
    for client_class in (httpx.Client, httpx.AsyncClient):

        @patch(client_class, "_transport_for_url")
        def _(transport_for_url: Function) -> Function:
            return lambda client, url: _Transport(
                httpx, body_class, upload_class, transport_for_url(client, url)
            )


class _Transport:
    def __init__(
        self, httpx: ModuleType, body_class: type["_Body"], upload_class: type[Upload], inner: Any
    ) -> None:
        self._httpx, self._body_class, self._upload_class = httpx, body_class, upload_class
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def handle_request(self, request: Any) -> Any:
        described, send = self._describe(request), self._inner.handle_request
        if upload := open_upload(described, request, "stream", self._upload_class):
            with upload:
                upload.response = request.read() if upload.ahead else send(request)
            described = described._replace(body=upload.body())
            send = upload.outcome if upload.is_settled else send
        if (exchange := open_exchange(described, partial(self._translate, request))) is None:
            return self._answer_telemetry(described) or send(request)
        directive = exchange.directive
        with exchange:
            wait(directive)
            if directive.instead:
                return self._serve(exchange, directive.instead())
            response = send(self._edited(request, exchange))
            if directive.alter:
                response.read()
            return self._watch(exchange, response)

    async def handle_async_request(self, request: Any) -> Any:
        described, send = self._describe(request), self._inner.handle_async_request
        if upload := open_upload(described, request, "stream", self._upload_class):
            with upload:
                upload.response = await (request.aread() if upload.ahead else send(request))
            described = described._replace(body=upload.body())
            send = upload.outcome_async if upload.is_settled else send
        if (exchange := open_exchange(described, partial(self._translate, request))) is None:
            return self._answer_telemetry(described) or await send(request)
        directive = exchange.directive
        with exchange:
            await wait_async(directive)
            if directive.instead:
                return self._serve(exchange, directive.instead())
            response = await send(self._edited(request, exchange))
            if directive.alter:
                await response.aread()
            return self._watch(exchange, response)

    def _describe(self, request: Any) -> Request:
        try:
            body = request.content
        except self._httpx.RequestNotRead:
            # A redirect's request has the bytes of the first, but has not read them.
            is_held = isinstance(request.stream, self._httpx.ByteStream)
            body = b"".join(request.stream) if is_held else describe_form(request.stream)
        url, timeout_s = request.url, request.extensions.get("timeout", {}).get("read")
        host, query = url.netloc.decode(), url.query.decode()
        return Request(request.method, host, url.path, query, request.headers, body, timeout_s)

    def _answer_telemetry(self, request: Request) -> Any:
        return self._httpx.Response(200) if is_held_back(request) else None

    def _translate(self, request: Any, error: OSError) -> Any:
        kind = self._httpx.ReadTimeout if isinstance(error, TimeoutError) else self._httpx.ConnectError
        return kind(str(error), request=request)

    def _edited(self, request: Any, exchange: Exchange) -> Any:
        if (edited := exchange.edited()) is None:
            return request
        path, body = edited
        url = request.url if path == request.url.path else request.url.copy_with(path=path)
        headers = [(name, value) for name, value in request.headers.raw if name.lower() not in _FRAMING]
        return self._httpx.Request(
            request.method, url, headers=headers, content=body, extensions=request.extensions
        )

    def _watch(self, exchange: Exchange, response: Any) -> Any:
        status, headers = response.status_code, response.headers.multi_items()
        if exchange.directive.alter:
            return self._serve(exchange, exchange.altered(status, headers, response.content))
        if response.is_closed:
            exchange.respond(status, headers)
            exchange.feed(response.content)
            exchange.close(complete=True)
            return response
        encoding = next((value for name, value in headers if name == "content-encoding"), None)
        exchange.respond(status, headers, partial(self._decode, encoding) if encoding else None)
        response.stream = self._body_class(exchange, response.stream)
        return response

    def _serve(self, exchange: Exchange, wire: WireResponse) -> Any:
        exchange.respond(wire.status, wire.headers)
        headers = [(name.encode(), value.encode()) for name, value in wire.headers]
        return self._httpx.Response(
            wire.status, headers=headers, stream=self._body_class(exchange, _Served(wire))
        )

    def _decode(self, encoding: str, chunks: list[bytes]) -> list[bytes]:
        decoded: list[bytes] = []

        def compressed() -> Iterator[bytes]:
            for chunk in chunks:
                decoded.append(b"")
                yield chunk

        response = self._httpx.Response(200, headers={"content-encoding": encoding}, content=compressed())
        # A body that was left early ends in the middle of a block.
        with suppress(self._httpx.DecodingError):
            for data in response.iter_bytes():
                decoded[-1] += data
        return decoded


class _Body:
    """Hands each chunk on as it arrives. The attempt ends when the body is closed, read or not."""

    def __init__(self, exchange: Exchange, inner: Any) -> None:
        self._exchange = exchange
        self._inner = inner

    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.watch(self._inner)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._exchange.watch_async(self._inner)

    def close(self) -> None:
        self._exchange.close()
        self._inner.close()

    async def aclose(self) -> None:
        self._exchange.close()
        await self._inner.aclose()


class _Served:
    """Like a connection, it goes on where it left off: SDKs iterate a body again to drain it."""

    def __init__(self, response: WireResponse) -> None:
        self._chunks = served_chunks(response)
        self._async_chunks = served_chunks_async(response)

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._async_chunks

    def close(self) -> None: ...

    async def aclose(self) -> None: ...

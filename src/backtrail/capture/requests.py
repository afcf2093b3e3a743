"""Model calls through `requests`: hand-written clients, and Gemini's on Vertex AI."""

from functools import partial
from http import HTTPStatus
from io import BytesIO
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from backtrail.capture.exchange import Exchange, is_held_back, open_exchange, open_upload
from backtrail.capture.patching import Function, patch
from backtrail.capture.raw_bodies import Served, Watched
from backtrail.capture.traffic import Request
from backtrail.capture.uploads import peek
from backtrail.model.wire import WireResponse
from backtrail.providers import protocol_for
from backtrail.record.drivers import wait


def install(requests: ModuleType) -> None:
    @patch(requests.adapters.HTTPAdapter, "send")
    def _(send: Function) -> Function:
        def send_recorded(adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
            described = _describe(request, options.get("timeout"))
            if is_held_back(described):
                return _build(requests, adapter, request, WireResponse(200, [], []), BytesIO())
            perform: Function = lambda request: send(adapter, request, *args, **options)  # noqa: E731
            if request.body is None or not protocol_for(described.method, described.path):
                return perform(request)
            described = described._replace(body=peek(request.body))
            if upload := open_upload(described, request, "body"):
                with upload:
                    if upload.ahead:
                        request.body = list(upload)
                    else:
                        upload.response = perform(request)
                described = described._replace(body=upload.body())
                perform = upload.outcome if upload.is_settled else perform
            translate = partial(_translate, requests, request)
            if (exchange := open_exchange(described, translate, only_models=True)) is None:
                return perform(request)
            with exchange:
                wait(exchange.directive)
                if instead := exchange.directive.instead:
                    wire = instead()
                else:
                    response = perform(_edited(request, exchange))
                    if not exchange.directive.alter:
                        exchange.respond(response.status_code, response.headers.items())
                        response.raw = Watched(exchange, response.raw)
                        return response
                    wire = exchange.altered(response.status_code, response.headers.items(), response.content)
                exchange.respond(wire.status, wire.headers)
                return _build(requests, adapter, request, wire, Watched(exchange, Served(wire)))

        return send_recorded


def _describe(request: Any, timeout: Any) -> Request:
    url = urlsplit(request.url)
    read_timeout = timeout[-1] if isinstance(timeout, tuple) else timeout
    timeout_s = read_timeout if isinstance(read_timeout, int | float) else None
    host = url.netloc.rpartition("@")[2]
    return Request(request.method, host, unquote(url.path), url.query, request.headers, None, timeout_s)


def _translate(requests: ModuleType, request: Any, error: OSError) -> Any:
    kind = requests.ReadTimeout if isinstance(error, TimeoutError) else requests.ConnectionError
    return kind(str(error), request=request)


def _edited(request: Any, exchange: Exchange) -> Any:
    if (edited := exchange.edited()) is None:
        return request
    changed = request.copy()
    changed.url, changed.body = urlsplit(request.url)._replace(path=edited[0]).geturl(), edited[1]
    changed.headers.pop("transfer-encoding", None)
    changed.prepare_content_length(changed.body)
    return changed


def _build(requests: ModuleType, adapter: Any, request: Any, wire: WireResponse, raw: Any) -> Any:
    response = requests.Response()
    response.status_code, response.headers = (
        wire.status,
        requests.structures.CaseInsensitiveDict(wire.headers),
    )
    response.reason = next((status.phrase for status in HTTPStatus if status == wire.status), "")
    response.encoding = requests.utils.get_encoding_from_headers(response.headers)
    response.raw, response.url, response.request, response.connection = raw, request.url, request, adapter
    return response

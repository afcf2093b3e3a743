"""Model calls to Bedrock through boto3, hooked below its retries."""

from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from backtrail.capture.exchange import open_exchange
from backtrail.capture.patching import Function, patch
from backtrail.capture.raw_bodies import Served, Watched
from backtrail.capture.traffic import Request
from backtrail.capture.uploads import peek
from backtrail.providers import protocol_for
from backtrail.record.drivers import wait


def install(module: ModuleType) -> None:
    @patch(module.URLLib3Session, "send")
    def _(send: Function) -> Function:
        return lambda session, request: _send(module, partial(send, session, request), request)


def _send(module: ModuleType, send: Function, request: Any) -> Any:
    url = urlsplit(request.url)
    if not protocol_for(request.method, path := unquote(url.path)):
        return send()
    described = Request(request.method, url.netloc, path, url.query, {}, peek(request.body), None)
    if (exchange := open_exchange(described, partial(_translate, module, request), only_models=True)) is None:
        return send()
    with exchange:
        wait(exchange.directive)
        if instead := exchange.directive.instead:
            wire = instead()
        elif exchange.directive.alter:
            response = send()
            wire = exchange.altered(response.status_code, response.headers.items(), response.content)
        else:
            response = send()
            exchange.respond(response.status_code, response.headers.items())
            if request.stream_output:
                response.raw = Watched(exchange, response.raw)
            else:
                exchange.feed(response.content)
                exchange.close(complete=True)
            return response
        exchange.respond(wire.status, wire.headers)
        raw = Watched(exchange, Served(wire))
        return module.botocore.awsrequest.AWSResponse(request.url, wire.status, dict(wire.headers), raw)


def _translate(module: ModuleType, request: Any, error: OSError) -> Any:
    kind = module.ReadTimeoutError if isinstance(error, TimeoutError) else module.EndpointConnectionError
    return kind(endpoint_url=request.url, error=error)

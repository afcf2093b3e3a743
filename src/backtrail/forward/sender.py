"""One destination's side of OTLP/HTTP."""

import gzip
import ssl
import time
from collections.abc import Iterable
from email.utils import parsedate_to_datetime

import httpx2

from backtrail.formats.traces import encode
from backtrail.formats.traces.span import ForeignSpan
from backtrail.forward.destinations import Destination

_TOO_LARGE = 413
_BAD_DATA = (400, _TOO_LARGE, 422)
_MAX_REFUSALS_IN_VAIN = 24


class NotDeliveredError(Exception):
    """Nothing is lost: the same spans are sent again later."""

    def __init__(self, cause: str, retry_after_s: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


class Sender:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._client = httpx2.Client(timeout=destination.timeout_s, verify=_tls(destination))
        self._has_accepted = False
        self._refusals = 0

    def close(self) -> None:
        self._client.close()

    def deliver(self, spans: Iterable[ForeignSpan]) -> int:
        """Send them all, and return how many the destination will never take.

        A wrong header and a bad span both get a 400. So such a span is given up only if others are taken.
        """
        self._has_accepted, self._refusals = False, 0
        refused = sum(map(self._send_or_split, encode.in_requests(spans)))
        if self._refusals and not self._has_accepted:
            raise NotDeliveredError("it refuses every span")
        return refused

    def _send_or_split(self, spans: list[ForeignSpan]) -> int:
        response = self._post(spans)
        if response.is_success:
            self._has_accepted = True
            return _rejected_in(response)
        if response.status_code == _TOO_LARGE and len(spans) == 1:
            return 1
        self._refusals += 1
        in_vain = self._refusals > _MAX_REFUSALS_IN_VAIN and not self._has_accepted
        if response.status_code not in _BAD_DATA or in_vain:
            raise NotDeliveredError(f"HTTP {response.status_code}", _retry_after_s(response))
        half = len(spans) // 2
        return self._send_or_split(spans[:half]) + self._send_or_split(spans[half:]) if half else 1

    def _post(self, spans: list[ForeignSpan]) -> httpx2.Response:
        destination = self._destination
        for span in spans:
            span.resource = span.resource | destination.resource
        body = encode.as_json(spans) if destination.as_json else encode.as_protobuf(spans)
        headers = {"content-type": "application/json" if destination.as_json else "application/x-protobuf"}
        if destination.compression == "gzip":
            body, headers["content-encoding"] = gzip.compress(body, compresslevel=3), "gzip"
        try:
            return self._client.post(destination.url, content=body, headers=destination.headers | headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            # The error's own text can quote the address, with its credentials.
            raise NotDeliveredError(type(error).__name__) from None


def _tls(destination: Destination) -> ssl.SSLContext | bool:
    if not destination.ca_file and not destination.client_certificate:
        return True
    context = ssl.create_default_context(cafile=destination.ca_file or None)
    if destination.client_certificate:
        context.load_cert_chain(destination.client_certificate, destination.client_key or None)
    return context


def _rejected_in(response: httpx2.Response) -> int:
    """The spans that a partial success left out, which must not be sent again."""
    from google.protobuf import json_format, message
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    answer = ExportTraceServiceResponse()
    try:
        if "json" in response.headers.get("content-type", ""):
            json_format.Parse(response.text, answer, ignore_unknown_fields=True)
        else:
            answer.ParseFromString(response.content)
    except (json_format.ParseError, message.DecodeError):
        return 0
    return answer.partial_success.rejected_spans


def _retry_after_s(response: httpx2.Response) -> float:
    text = response.headers.get("retry-after", "")
    try:
        return int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return 0

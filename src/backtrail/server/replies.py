"""Replies in the encoding of the request, as OTLP asks."""

from collections.abc import Mapping

from starlette.requests import HTTPConnection
from starlette.responses import Response

from backtrail.jsontext import dumps

PROTOBUF = "application/x-protobuf"
JSON = "application/json"


def media_type_of(connection: HTTPConnection) -> str:
    return connection.headers.get("content-type", "").partition(";")[0].strip().lower()


def wants_a_page(connection: HTTPConnection) -> bool:
    return connection.scope.get("method") == "GET" and "text/html" in connection.headers.get("accept", "")


def refusal(
    connection: HTTPConnection, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """A `google.rpc.Status` with only its message, which is all that OTLP uses."""
    if media_type_of(connection) == PROTOBUF:
        return Response(_outcome(0, message), status, headers, PROTOBUF)
    return Response(dumps({"message": message}), status, headers, JSON)


def success(connection: HTTPConnection, rejected_key: str, rejected: int, message: str) -> Response:
    if media_type_of(connection) != PROTOBUF:
        partial = {"partialSuccess": {rejected_key: str(rejected), "errorMessage": message}}
        return Response(dumps(partial if rejected else {}), media_type=JSON)
    if not rejected:
        return Response(media_type=PROTOBUF)
    from google.protobuf.wrappers_pb2 import BytesValue

    # The response of every signal is one message in field 1, and on the wire a message is bytes.
    return Response(BytesValue(value=_outcome(rejected, message)).SerializeToString(), media_type=PROTOBUF)


def _outcome(number: int, message: str) -> bytes:
    """A number in field 1 and a text in field 2: the form of `Status` and of each partial success."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

    return ExportTracePartialSuccess(rejected_spans=number, error_message=message).SerializeToString()

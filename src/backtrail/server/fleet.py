"""The routes by which machines ship their journals, and developers pull a run."""

from functools import cache
from typing import TYPE_CHECKING

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from backtrail.fleet import wire
from backtrail.formats.limits import TooLargeError
from backtrail.jsontext import dumps
from backtrail.model.events import HEADER_LINE, encode_events
from backtrail.server.bodies import Uploads
from backtrail.server.replies import JSON
from backtrail.workspace import RunNotFoundError, Workspace

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from backtrail.fleet.receiving import Dock


def routes(workspace: Workspace, uploads: Uploads) -> list[Route]:
    @cache
    def dock() -> "Dock":
        from backtrail.fleet.receiving import Dock

        return Dock(workspace)

    async def receive(request: Request) -> Response:
        sender = _sender_of(request)
        try:
            receipt = await uploads.handle(request, lambda body: dock().receive(body, sender))
        except TooLargeError as error:
            raise HTTPException(413, str(error)) from None
        return Response(dumps(receipt), media_type=JSON)

    def send(request: Request) -> Response:
        ref = request.path_params["ref"]
        try:
            events = workspace.events(workspace.resolve(ref))
        except RunNotFoundError:
            raise HTTPException(404, f"No run there matches {ref}.") from None
        headers = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
        return Response(HEADER_LINE + encode_events(events), headers=headers, media_type=wire.MEDIA_TYPE)

    return [Route(wire.SHIP_PATH, receive, methods=["POST"]), Route(wire.PULL_PATH + "{ref}", send)]


def loss_metrics(workspace: Workspace) -> "list[Metric]":
    from prometheus_client.core import CounterMetricFamily

    from backtrail.fleet.receiving import losses

    lost = losses(workspace.store)
    return [
        CounterMetricFamily(
            "backtrail_dropped_runs", "Runs that machines dropped in outages", lost.dropped_runs
        ),
        CounterMetricFamily(
            "backtrail_lost_calls", "Calls that machines lost to full disks", lost.lost_calls
        ),
    ]


def _sender_of(request: Request) -> wire.Sender:
    try:
        return msgspec.json.decode(request.headers.get(wire.SENDER_HEADER, "{}"), type=wire.Sender)
    except (ValueError, RecursionError):
        raise HTTPException(400, f"The header {wire.SENDER_HEADER} is not valid.") from None

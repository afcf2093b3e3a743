"""The application: which routes there are, and how errors become replies."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from backtrail.errors import BacktrailError
from backtrail.record.guard import warn_once
from backtrail.server import fleet
from backtrail.server.access import Access, Guard
from backtrail.server.bodies import RETRY_AFTER, Uploads, read_form
from backtrail.server.receiver import Receiver
from backtrail.server.replies import refusal, wants_a_page
from backtrail.server.sign_in import sign_in_route
from backtrail.store.base import StoreUnavailableError
from backtrail.web import Viewer
from backtrail.workspace import RunNotFoundError, Workspace


def create_app(workspace: Workspace, access: Access) -> Starlette:
    uploads, viewer = Uploads(), Viewer(workspace)
    receiver = Receiver(workspace, uploads)

    def metrics(_: Request) -> Response:
        from backtrail.server.metrics import exposition

        return exposition(workspace, receiver, uploads)

    async def missing(request: Request, error: Exception) -> Response:
        if wants_a_page(request):
            return viewer.page(request, "error.html", 404, message="There is no page at this address.")
        return await _refuse(request, error)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        uploads.close()

    routes: list[BaseRoute] = [
        Route("/healthz", _health),
        Route("/metrics", metrics),
        sign_in_route(access, viewer),
        *receiver.routes(),
        *fleet.routes(workspace, uploads),
        *viewer.routes(read_form),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, access)],
        exception_handlers={404: missing, HTTPException: _refuse, BacktrailError: _refuse},
        lifespan=lifespan,
    )


async def _health(_: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail, error.headers)
    if isinstance(error, StoreUnavailableError):
        # Senders retry a 503, and drop their data on a 500. The cause may name paths, so it stays here.
        warn_once(str(error))
        return refusal(request, 503, "The store is unavailable. Send this again.", RETRY_AFTER)
    return refusal(request, 404 if isinstance(error, RunNotFoundError) else 400, str(error))

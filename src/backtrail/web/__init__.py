"""The viewer: pages rendered on the server, and a run as one file. They present analysis, and hold none."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from backtrail.web.cache import RunCache

if TYPE_CHECKING:
    from backtrail.workspace import Workspace

_ROUTES = (
    ("GET", "/", "runs.listing"),
    ("GET", "/sessions", "runs.sessions"),
    ("GET", "/runs/{run}", "run.trace"),
    ("GET", "/runs/{run}/conversation", "run.conversation"),
    ("GET", "/runs/{run}/context", "run.context"),
    ("GET", "/runs/{run}/experiments", "run.experiments"),
    ("GET", "/runs/{run}/export", "run.download"),
    ("GET", "/runs/{run}/parts/{part}", "run.part"),
    ("POST", "/runs/{run}/scores", "scores.add"),
    ("GET", "/compare", "compare.two_runs"),
    ("GET", "/reliability", "reliability.dashboard"),
    ("GET", "/evaluations", "evaluations.listing"),
    ("GET", "/evaluations/{evaluation}", "evaluations.report"),
    ("GET", "/api/runs", "api.runs"),
    ("GET", "/api/runs/{run}", "api.run"),
    ("GET", "/api/runs/{run}/steps/{step:int}", "api.step"),
    ("GET", "/static/{name}", "static.asset"),
)
"""Each names a function in `pages`, imported on its first request so that the server starts quickly."""

_MAX_FORM_BYTES = 256 * 1024


def routes(workspace: "Workspace") -> list[BaseRoute]:
    cache = RunCache(workspace)

    def answer(page: str, request: Request, form: bytes) -> Response:
        from backtrail.web.visit import Visit

        module, function = page.split(".")
        visit = Visit(request, form, workspace, cache)
        return visit.answer(getattr(import_module(f"{__name__}.pages.{module}"), function))

    def endpoint(page: str) -> Callable[[Request], object]:
        async def respond(request: Request) -> Response:
            form = await _read_form(request) if request.method == "POST" else b""
            return await run_in_threadpool(answer, page, request, form)

        return respond

    return [Route(path, endpoint(page), methods=[method], name=page) for method, path, page in _ROUTES]


async def _read_form(request: Request) -> bytes:
    form = bytearray()
    async for chunk in request.stream():
        form += chunk
        if len(form) > _MAX_FORM_BYTES:
            raise HTTPException(413, f"A form may hold up to {_MAX_FORM_BYTES // 1024} KB.")
    return bytes(form)

"""The viewer: pages rendered on the server, and a run as one file. They present analysis, and hold none."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from backtrail.web.cache import RunCache

if TYPE_CHECKING:
    from backtrail.web.visit import Visit
    from backtrail.workspace import Workspace

STATIC_PATH = "/static/"

_ROUTES = (
    ("GET", "/", "runs.listing"),
    ("GET", "/sessions", "runs.sessions"),
    ("GET", "/runs/{run}", "run.trace"),
    ("GET", "/runs/{run}/conversation", "run.conversation"),
    ("GET", "/runs/{run}/context", "run.context"),
    ("GET", "/runs/{run}/experiments", "run.experiments"),
    ("GET", "/runs/{run}/export", "run.download"),
    ("GET", "/runs/{run}/parts/{part}", "run.part"),
    ("POST", "/runs/{run}/scores", "run.score"),
    ("GET", "/compare", "compare.two_runs"),
    ("GET", "/reliability", "reliability.dashboard"),
    ("GET", "/evaluations", "evaluations.listing"),
    ("GET", "/evaluations/{evaluation}", "evaluations.report"),
    ("GET", "/api/runs", "api.runs"),
    ("GET", "/api/runs/{run}", "api.run"),
    ("GET", "/api/runs/{run}/steps/{step:int}", "api.step"),
    ("GET", STATIC_PATH + "{name}", "static.asset"),
)
"""Each names a function in `pages`, imported on its first request so that the server starts quickly."""


class Viewer:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._cache = RunCache(workspace)

    def routes(self, read_form: Callable[[Request], Awaitable[dict[str, str]]]) -> list[BaseRoute]:
        async def respond(page: str, request: Request) -> Response:
            form = await read_form(request) if request.method == "POST" else {}
            return await run_in_threadpool(self._answer, page, request, form)

        return [Route(path, partial(respond, page), methods=[method]) for method, path, page in _ROUTES]

    def page(self, request: Request, template: str, status: int, **values: Any) -> Response:
        """A page of the server's own, in the viewer's dress."""
        return self._visit(request, {}).answer(lambda visit: visit.page(template, status, **values))

    def _answer(self, page: str, request: Request, form: dict[str, str]) -> Response:
        module, function = page.split(".")
        return self._visit(request, form).answer(
            getattr(import_module(f"{__name__}.pages.{module}"), function)
        )

    def _visit(self, request: Request, form: dict[str, str]) -> "Visit":
        from backtrail.web.visit import Visit

        return Visit(request, form, self._workspace, self._cache)

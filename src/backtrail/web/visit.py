"""One request to the viewer: what it asks for, and the ways to answer it."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from backtrail.errors import BacktrailError
from backtrail.store.base import StoreUnavailableError
from backtrail.web.assets import SERVED_POLICY
from backtrail.web.cache import RunCache
from backtrail.web.languages import choose_language
from backtrail.web.links import url
from backtrail.web.opened import OpenedRun
from backtrail.web.panes import whole_number
from backtrail.web.rendering import render
from backtrail.workspace import RunNotFoundError, Workspace

_LANGUAGE_COOKIE = "backtrail_language"
_YEAR_S = 365 * 86_400
_HEADERS = {
    "content-security-policy": SERVED_POLICY,
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    # Recorded text stays out of the browser's disk cache, which erasing a run would not reach.
    "cache-control": "no-store",
}


class Visit:
    def __init__(self, request: Request, form: dict[str, str], workspace: Workspace, cache: RunCache) -> None:
        self.request = request
        self.workspace = workspace
        self.cache = cache
        self.query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        self.form = form
        wishes = request.cookies.get(_LANGUAGE_COOKIE), request.headers.get("accept-language")
        self.language = choose_language(self.query.get("lang"), *wishes)

    def answer(self, page: Callable[["Visit"], Response]) -> Response:
        try:
            response = self._keep_language() if "lang" in self.query else page(self)
        except BacktrailError as error:
            if self.request.url.path.startswith("/api/"):
                raise
            response = self._trouble(error)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @property
    def run_id(self) -> str:
        """Only ever a stored run's: a path cannot name a file."""
        return self.workspace.resolve(self.request.path_params["run"])

    def open(self, ref: str | None = None) -> OpenedRun:
        """The run that `ref` names, or else the path, diagnosed in the visitor's language."""
        return self.cache.open(self.run_id if ref is None else self.workspace.resolve(ref), self.language)

    @property
    def page_number(self) -> int:
        return max(whole_number(self.query, "page", 1), 1)

    def paged(self, items: Sequence[object], size: int) -> dict[str, Any]:
        """For a template: this page's `items`, and whether it `has_more`."""
        stop = self.page_number * size
        return {"items": items[stop - size : stop], "has_more": stop < len(items)}

    def here(self, **changes: Any) -> str:
        """This page's address, with some of its query changed."""
        # Any path can reach the page for unknown ones, and two slashes would name another host.
        return url("/" + quote(self.request.scope["path"].lstrip("/")), **self.query | changes)

    def page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        content = render(template, self.language, visit=self, now=time.time(), **values)
        return Response(content, status, media_type="text/html")

    def _keep_language(self) -> Response:
        response = RedirectResponse(self.here(lang=None), 303)
        response.set_cookie(_LANGUAGE_COOKIE, self.language, _YEAR_S, httponly=True)
        return response

    def _trouble(self, error: BacktrailError) -> Response:
        if isinstance(error, StoreUnavailableError):
            # Its message may name the server's paths.
            return self.page("error.html", 503, message="The store is unavailable. Try again in a moment.")
        if isinstance(error, RunNotFoundError):
            return self.page(
                "error.html", 404, message="No stored run has this id. It may have been removed."
            )
        return self.page("error.html", 400, message=str(error))

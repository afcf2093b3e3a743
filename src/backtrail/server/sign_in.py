"""The page where a browser trades a read token for a cookie."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from backtrail.server.access import COOKIE, SIGN_IN_PATH, Access, is_among, session_of
from backtrail.server.bodies import read_form
from backtrail.web import Viewer

_SESSION_S = 30 * 24 * 3600
_is_local_path = re.compile(r"/(?![/\\])[!-~]*").fullmatch


def sign_in_route(access: Access, viewer: Viewer) -> Route:
    async def sign_in(request: Request) -> Response:
        wanted = request.query_params.get("next", "/")
        onward = RedirectResponse(wanted if _is_local_path(wanted) else "/", 303)
        if request.method != "POST":
            return onward if access.may_read(request) else viewer.page(request, "sign_in.html", 200)
        token = (await read_form(request)).get("token", "").strip()
        if not is_among(token, access.read_tokens):
            return viewer.page(request, "sign_in.html", 401, is_wrong=True)
        is_https = request.headers.get("origin", "").startswith("https:")
        onward.set_cookie(COOKIE, session_of(token), _SESSION_S, httponly=True, secure=is_https)
        return onward

    return Route(SIGN_IN_PATH, sign_in, methods=["GET", "POST"])

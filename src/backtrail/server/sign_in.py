"""The page where a browser trades a read token for a cookie."""

import re
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from backtrail.server.access import COOKIE, SIGN_IN_PATH, Access, is_among, session_of
from backtrail.server.bodies import read_body

_MAX_FORM_BYTES = 4096
_SESSION_S = 30 * 24 * 3600
_is_local_path = re.compile(r"/(?![/\\])[!-~]*").fullmatch
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Sign in · Backtrail</title>
<style>
  body { font: 16px system-ui, sans-serif; max-width: 22rem; margin: 20vh auto; padding: 0 1rem }
  input, button { font: inherit; box-sizing: border-box; width: 100%; padding: .5rem; margin-top: .5rem }
</style>
<h1>Backtrail</h1>
<form method="post">
  <label>Read token <input name="token" type="password" required autofocus></label>
  <button>Sign in</button>
  <p role="alert">PROBLEM</p>
</form>
"""


def sign_in_route(access: Access) -> Route:
    async def sign_in(request: Request) -> Response:
        wanted = request.query_params.get("next", "/")
        onward = RedirectResponse(wanted if _is_local_path(wanted) else "/", 303)
        if request.method != "POST":
            return onward if access.may_read(request) else _page("", 200)
        form = parse_qs((await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace"))
        token = form.get("token", [""])[0].strip()
        if not is_among(token, access.read_tokens):
            return _page("That is not the value of BACKTRAIL_READ_TOKEN on the server.", 401)
        is_https = request.headers.get("origin", "").startswith("https:")
        onward.set_cookie(COOKIE, session_of(token), _SESSION_S, httponly=True, secure=is_https)
        return onward

    return Route(SIGN_IN_PATH, sign_in, methods=["GET", "POST"])


def _page(problem: str, status: int) -> Response:
    return HTMLResponse(_PAGE.replace("PROBLEM", problem), status, {"content-security-policy": _POLICY})

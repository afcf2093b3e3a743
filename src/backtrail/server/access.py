"""Who may ask what. Every request passes the guard, so a new route is protected without knowing it."""

import base64
import hmac
import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from backtrail.errors import BacktrailError
from backtrail.server.replies import refusal, wants_a_page
from backtrail.web import STATIC_PATH

INGEST_PREFIXES = ("/v1/", "/api/public/otel/")
"""A POST under one of these needs an ingest token. Every other request needs a read token."""
SIGN_IN_PATH = "/sign-in"
COOKIE = "backtrail_session"
MIN_TOKEN_CHARS = 16
_OPEN_PATHS = ("/healthz", SIGN_IN_PATH)


@dataclass(frozen=True)
class Access:
    bound_to: str = "127.0.0.1"
    hosts: tuple[str, ...] = ()
    """More names by which the server is reached."""
    read_tokens: tuple[str, ...] = ()
    ingest_tokens: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        tokens = (*self.read_tokens, *self.ingest_tokens)
        if not tokens and not _is_loopback(self.bound_to):
            raise BacktrailError(
                f"Other machines can reach {self.bound_to or 'every address'}, so it needs a token. "
                "Set BACKTRAIL_READ_TOKEN, BACKTRAIL_INGEST_TOKEN or both."
            )
        if any(len(token) < MIN_TOKEN_CHARS for token in tokens):
            raise BacktrailError(
                f"A token needs at least {MIN_TOKEN_CHARS} characters. Make one with `openssl rand -hex 16`."
            )
        if set(self.read_tokens) & set(self.ingest_tokens):
            raise BacktrailError("The read token and the ingest token must differ, or senders could read.")

    @property
    def is_open(self) -> bool:
        return not self.read_tokens and not self.ingest_tokens

    def knows_host(self, name: str) -> bool:
        """A page on another site can point its own name at this machine, but not borrow an address."""
        if _is_loopback(name) or name in (host.lower() for host in (self.bound_to, *self.hosts)):
            return True
        return not _is_loopback(self.bound_to) and (_is_address(name) or name == socket.gethostname().lower())

    def may_read(self, connection: HTTPConnection) -> bool:
        return (
            self.is_open
            or is_among(_token_of(connection), self.read_tokens)
            or is_among(connection.cookies.get(COOKIE, ""), tuple(map(session_of, self.read_tokens)))
        )

    def may_ingest(self, connection: HTTPConnection) -> bool:
        return self.is_open or is_among(_token_of(connection), self.ingest_tokens)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None if scope["type"] == "lifespan" else self._check(HTTPConnection(scope))
        await (refused or self._app)(scope, receive, send)

    def _check(self, connection: HTTPConnection) -> Response | None:
        access, headers = self._access, connection.headers
        path, method = connection.scope["path"], connection.scope.get("method")
        # A load balancer's probe names whatever address it likes, and learns nothing.
        if path == "/healthz" and not access.is_open:
            return None
        host = headers.get("host", "").lower()
        if not access.knows_host(_name_in(host)):
            return refusal(connection, 403, "Unknown Host. Start the server with --allow-host NAME.")
        if "origin" in headers and headers["origin"].lower().partition("://")[2] != host:
            return refusal(connection, 403, "Pages of other sites may not use this server.")
        if method == "POST" and path.startswith(INGEST_PREFIXES):
            return None if access.may_ingest(connection) else _unauthorized(connection, "an ingest")
        if path in _OPEN_PATHS or path.startswith(STATIC_PATH) or access.may_read(connection):
            return None
        if wants_a_page(connection) and "authorization" not in headers:
            wanted = f"{connection.url.path}?{connection.url.query}".rstrip("?")
            return RedirectResponse(f"{SIGN_IN_PATH}?next={quote(wanted)}", 303)
        return _unauthorized(connection, "a read")


def is_among(given: str, secrets: tuple[str, ...]) -> bool:
    return any(hmac.compare_digest(given.encode(), secret.encode()) for secret in secrets)


def session_of(token: str) -> str:
    """What a browser keeps in place of the token. It ends when the token is changed."""
    return hmac.new(token.encode(), b"browser session", "sha256").hexdigest()


def _unauthorized(connection: HTTPConnection, kind: str) -> Response:
    message = f"This needs {kind} token, as `Authorization: Bearer TOKEN`."
    return refusal(connection, 401, message, {"www-authenticate": "Bearer"})


def _token_of(connection: HTTPConnection) -> str:
    """A bearer token, or a password: Langfuse's SDKs can send nothing else."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip() if scheme.lower() == "bearer" else ""
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _name_in(host: str) -> str:
    try:
        return "" if set(host) & set("@/?#") else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_is_address(name) and ipaddress.ip_address(name).is_loopback)

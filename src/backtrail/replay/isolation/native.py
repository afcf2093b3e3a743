"""Compiled libraries open their sockets unseen by Python, and so are stopped where Python calls them."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.imports import when_imported
from backtrail.capture.patching import Function, patch
from backtrail.replay.isolation.hosts import host_and_port
from backtrail.replay.swapping import swapped

Check = Callable[[str, int | None], None]
"""Raises an `OSError` unless the calling code may connect to this host and port."""

_NOWHERE = f"unix:{os.devnull}"
_CURL_URL = 10002
_USUAL_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def guard_clients(check: Check) -> None:
    guards = {
        "asyncio.windows_events": _guard_proactor,
        "curl_cffi.curl": _guard_curl_cffi,
        "grpc": _guard_grpc,
        "grpc.aio": _guard_grpc,
        "psycopg": _guard_psycopg,
        "psycopg2": _guard_psycopg2,
        "pycurl": _guard_pycurl,
        "pyodbc": _guard_odbc,
    }
    for module, guard in guards.items():
        when_imported(module, partial(guard, check))


@contextmanager
def without_uvloop() -> Iterator[None]:
    """asyncio's own loop takes its place, and does everything through `socket` and `subprocess`."""

    def replace(uvloop: ModuleType) -> None:
        if is_open:
            stack.enter_context(swapped(uvloop, "Loop", sys.modules["asyncio"].SelectorEventLoop))

    is_open = True
    with ExitStack() as stack:
        when_imported("uvloop", replace)
        try:
            yield
        finally:
            is_open = False


def _guard_proactor(check: Check, windows_events: ModuleType) -> None:
    """The usual event loop on Windows goes round the `socket` module."""

    def checked(send: Function) -> Function:
        def send_if_allowed(proactor: Any, *args: Any) -> Any:
            if isinstance(address := args[-1], tuple):
                check(*address[:2])
            return send(proactor, *args)

        return send_if_allowed

    for name in ("connect", "sendto"):
        patch(windows_events.IocpProactor, name)(checked)


def _guard_curl_cffi(check: Check, curl: ModuleType) -> None:
    patch(curl.Curl, "setopt")(partial(_checking_url, check))


def _guard_pycurl(check: Check, pycurl: ModuleType) -> None:
    """Its class is compiled, and cannot be changed."""
    checked = {name: _checking_url(check, getattr(pycurl.Curl, name)) for name in ("setopt", "setopt_string")}
    vars(pycurl)["Curl"] = type("Curl", (pycurl.Curl,), checked)


def _checking_url(check: Check, set_option: Function) -> Function:
    """Every way to make a transfer with libcurl begins by giving a handle its URL."""
    from urllib.parse import urlsplit

    def set_if_allowed(handle: Any, option: int, value: Any, *more: Any, **options: Any) -> Any:
        if option == _CURL_URL and value:
            text = os.fsdecode(value)
            if (url := urlsplit(text if "://" in text else f"http://{text}")).scheme != "file":
                host, port = host_and_port(url.netloc.rpartition("@")[2])
                check(host, port or _USUAL_PORTS.get(url.scheme))
        return set_option(handle, option, value, *more, **options)

    return set_if_allowed


def _guard_odbc(check: Check, pyodbc: ModuleType) -> None:
    """A data source is allowed by its name. With neither that nor a server, the database is a file."""

    @patch(pyodbc, "connect")
    def _(connect: Function) -> Function:
        def connect_if_allowed(*args: Any, **options: Any) -> Any:
            pairs = [*re.findall(r"([^;=]+)=\{?([^;}]*)", str(*args[:1])), *options.items()]
            given = {key.strip().lower(): str(value).strip() for key, value in pairs}
            if server := next(
                filter(None, map(given.get, ("server", "servername", "host", "hostname", "dsn"))), None
            ):
                # SQL Server spells it `tcp:host,1433`.
                host, port = host_and_port(server.removeprefix("tcp:").replace(",", ":"))
                check(host, port or host_and_port(f":{given.get('port')}")[1])
            return connect(*args, **options)

        return connect_if_allowed


def _guard_psycopg(check: Check, psycopg: ModuleType) -> None:
    def checked(connect: Function) -> Function:
        def connect_if_allowed(cls: type, conninfo: str = "", **options: Any) -> Any:
            for host, port in _servers(psycopg.conninfo.conninfo_to_dict(conninfo) | options):
                check(host, port)
            return connect(cls, conninfo, **options)

        return connect_if_allowed

    for cls in (psycopg.Connection, psycopg.AsyncConnection):
        cls.connect = classmethod(checked(cls.connect.__func__))
    vars(psycopg)["connect"] = psycopg.Connection.connect


def _guard_psycopg2(check: Check, psycopg2: ModuleType) -> None:
    @patch(psycopg2, "_connect")
    def _(connect: Function) -> Function:
        def connect_if_allowed(dsn: str, **options: Any) -> Any:
            for host, port in _servers(psycopg2.extensions.parse_dsn(dsn)):
                check(host, port)
            return connect(dsn, **options)

        return connect_if_allowed


def _servers(options: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Where libpq may connect. With no host it takes a local socket."""
    hosts = options.get("hostaddr") or options.get("host") or os.environ.get("PGHOST") or "localhost"
    ports = str(options.get("port") or os.environ.get("PGPORT") or "").split(",")
    for index, host in enumerate(str(hosts).split(",")):
        yield host, int(ports[index % len(ports)] or 5432)


def _guard_grpc(check: Check, grpc: ModuleType) -> None:
    """A channel connects when it is first used, so a blocked one is made all the same, and leads nowhere."""

    def checked(make_channel: Function) -> Function:
        def channel(target: str, *args: Any, **options: Any) -> Any:
            destination = _NOWHERE
            with suppress(OSError):
                check(*host_and_port(re.sub("^(dns:/*|unix:)", "", target)))
                destination = target
            return make_channel(destination, *args, **options)

        return channel

    for name in ("insecure_channel", "secure_channel"):
        patch(grpc, name)(checked)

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
from backtrail.replay.swapping import swapped

Check = Callable[[str, int | None], None]
"""Raises an `OSError` unless the calling code may connect to this host and port."""

_NOWHERE = f"unix:{os.devnull}"


def guard_clients(check: Check) -> None:
    when_imported("psycopg", partial(_guard_psycopg, check))
    when_imported("psycopg2", partial(_guard_psycopg2, check))
    for name in ("grpc", "grpc.aio"):
        when_imported(name, partial(_guard_grpc, check))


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
            host, port = re.fullmatch(r"(?:dns:/*|unix:)?\[?(.*?)\]?(?::(\d+))?", target).groups()  # type: ignore[union-attr]
            destination = _NOWHERE
            with suppress(OSError):
                check(host, int(port) if port else None)
                destination = target
            return make_channel(destination, *args, **options)

        return channel

    for name in ("insecure_channel", "secure_channel"):
        patch(grpc, name)(checked)

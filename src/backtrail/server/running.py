"""Runs the application and its background work until the process is told to stop."""

import gc
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from backtrail.errors import BacktrailError
from backtrail.forward import Forwarder
from backtrail.record.guard import warn_once
from backtrail.server.access import Access
from backtrail.server.app import create_app
from backtrail.server.indexer import Indexer
from backtrail.workspace import Workspace

_GRACE_S = 5
_UPKEEP_EVERY_S = 0.1
_FORWARD_EVERY_S = 1.0
_KEEP_ALIVE_S = 75
"""Longer than senders wait between batches, so that none finds its connection closed as it writes."""


def serve(workspace: Workspace, access: Access, port: int, on_ready: Callable[[str], None]) -> None:
    """`on_ready` gets the server's address once it takes connections."""
    config = uvicorn.Config(
        create_app(workspace, access),
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_GRACE_S,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has stopped, which would skip closing the store.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with _listening(access.bound_to, port) as listener, _background(workspace):
        host = f"[{access.bound_to}]" if ":" in access.bound_to else access.bound_to
        on_ready(f"http://{host}:{listener.getsockname()[1]}")
        # All that is loaded stays for good, and the collector need not go over it under load.
        gc.freeze()
        server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        cause = str(error.strerror or error).partition(" (while")[0].rstrip(".")
        raise BacktrailError(f"Cannot listen on {host} port {port}: {cause}. Try --port or --host.") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def _background(workspace: Workspace) -> Iterator[None]:
    stop = threading.Event()
    indexer = Indexer(workspace)
    upkeep = _repeat(indexer.keep_up, _UPKEEP_EVERY_S, stop)
    if workspace.settings.forward:
        # Never waited for: a destination may be stalled, and what was not sent stays in the store.
        _repeat(Forwarder(workspace).run_once, _FORWARD_EVERY_S, stop)
    try:
        yield
    finally:
        stop.set()
        upkeep.join(_GRACE_S)
        indexer.close()


def _repeat(chore: Callable[[], object], every_s: float, stop: threading.Event) -> threading.Thread:
    def loop() -> None:
        while not stop.wait(every_s):
            try:
                chore()
            except Exception as error:
                warn_once(f"background work failed, and will be tried again: {error}")

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    return thread

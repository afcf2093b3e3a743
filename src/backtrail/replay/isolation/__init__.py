"""Keeps a rerun off the network.

An audit hook sees every thread and every library that uses the `socket` module, however it was imported.
`native` covers the compiled libraries that do not, `proxies` other programs, and `landlock` all of them.
`children` puts each program that is started under the last two.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from backtrail.replay.isolation.effects import EffectWatcher, stack
from backtrail.replay.isolation.hosts import AllowedHosts, is_address, spelled
from backtrail.replay.isolation.native import guard_clients, without_uvloop
from backtrail.replay.swapping import swapped

_PAIR_MAKERS = ("socketpair", "_fallback_socketpair")
"""On Windows a socket pair, which every event loop has, is a connection to itself."""

_handlers: dict[str, Callable[..., None]] = {}


class Isolation:
    def __init__(
        self, allowed_hosts: Sequence[str], is_live: Callable[[], bool], effects: EffectWatcher
    ) -> None:
        """`is_live` says whether the calling code may connect."""
        self._hosts = AllowedHosts(allowed_hosts)
        self._is_live = is_live
        self._effects = effects

    @contextmanager
    def in_force(self) -> Iterator[None]:
        _install_hooks()
        outer = dict(_handlers)
        with ExitStack() as swaps, without_uvloop():
            # These look a name up before they raise their audit event, so they are checked earlier too.
            for method in ("connect", "connect_ex", "sendto"):
                swaps.enter_context(swapped(socket.socket, method, self._checking_name(method)))
            _handlers.update(self._by_event())
            try:
                yield
            finally:
                _handlers.clear()
                _handlers.update(outer)

    def _by_event(self) -> dict[str, Callable[..., None]]:
        return {
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._on_connect),
            **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), self._on_look_up),
            **dict.fromkeys(("socket.gethostbyaddr", "socket.getnameinfo"), self._on_reverse_look_up),
            **self._effects.handlers(),
        }

    def _checking_name(self, method: str) -> Callable[..., Any]:
        original = getattr(socket.socket, method)

        def checked(sock: socket.socket, *args: Any) -> Any:
            if args and isinstance(args[-1], tuple):
                self._on_look_up(*args[-1][:2])
            return original(sock, *args)

        return checked

    def _on_connect(self, _sock: object, address: Any) -> None:
        if address is None or _is_internal(address):
            return
        host, port = address[:2] if isinstance(address, tuple) else (os.fsdecode(address), None)
        if not (self._is_live() or self._hosts.allow(str(host), port)):
            raise ConnectionRefusedError(self._blocked(host, port))
        self._effects.note("connection", spelled(host, port))

    def _on_look_up(self, host: str | bytes | None, port: Any = None, *_: object) -> None:
        name = os.fsdecode(host or "").lower()
        known = name in ("", "localhost") or is_address(name) or name in self._hosts.names
        if not (known or self._is_live()):
            raise socket.gaierror(socket.EAI_FAIL, self._blocked(name, port))

    def _on_reverse_look_up(self, *_: object) -> None:
        if not self._is_live():
            raise socket.herror("Backtrail blocks look-ups during a replay.")

    def _blocked(self, host: object, port: object) -> str:
        self._effects.note("blocked", target := spelled(host, port))
        return f"Backtrail blocked a connection to {target}. To allow it, add --allow-host {target}"


@cache
def _install_hooks() -> None:
    """An audit hook cannot be removed. Outside a rerun these have no handlers, and do nothing."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _handlers:
            _handlers[event](*args)

    sys.addaudithook(hook)
    guard_clients(lambda *address: hook("socket.connect", (None, address)))


def _is_internal(address: Any) -> bool:
    if not isinstance(address, tuple):
        # Workers of `multiprocessing` talk through sockets in a folder of their own.
        return "pymp-" in os.fsdecode(address)
    return any(frame.f_code.co_name in _PAIR_MAKERS for frame in stack())

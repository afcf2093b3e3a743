"""Blocks Python's sockets, and lists what the program's other code does to the world.

An audit hook sees every thread and every library that uses the `socket` module, however it was imported.
`native` covers the compiled libraries that do not.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import FrameType
from typing import Any

from backtrail.replay.isolation.native import guard_clients, without_uvloop
from backtrail.replay.swapping import swapped

_WRITING = os.O_WRONLY | os.O_RDWR
_PAIR_MAKERS = ("socketpair", "_fallback_socketpair")
"""On Windows a socket pair, which every event loop has, is a connection to itself."""
_PROBING_MODULES = ("platform", "ctypes.util")
"""These start `uname` and the like, to learn what machine this is."""

_handlers: dict[str, Callable[..., None]] = {}


class Isolation:
    def __init__(
        self,
        *,
        allowed_hosts: Sequence[str],
        is_live: Callable[[], bool],
        own_folders: Sequence[str],
        report: Callable[[str, str], None],
    ) -> None:
        """`is_live` says whether the calling code may connect. `report` takes a kind and its subject."""
        self._allowed = [_host_and_port(host) for host in allowed_hosts]
        self._is_live = is_live
        self._own_folders = tuple(os.path.join(folder, "") for folder in own_folders)
        self._report = report
        self._reported: set[tuple[str, str]] = set()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        _install_hooks()
        outer = dict(_handlers)
        with ExitStack() as stack, without_uvloop():
            # These look a name up before they raise their audit event, so they are checked earlier too.
            for method in ("connect", "connect_ex", "sendto"):
                stack.enter_context(swapped(socket.socket, method, self._checking_name(method)))
            _handlers.update(self._by_event())
            try:
                yield
            finally:
                _handlers.clear()
                _handlers.update(outer)

    def allows(self, host: str) -> bool:
        """Whether the user named `host`, which may end in a port."""
        return self._is_allowed(*_host_and_port(host))

    def _by_event(self) -> dict[str, Callable[..., None]]:
        return {
            **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), self._on_connect),
            **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), self._on_look_up),
            **dict.fromkeys(("socket.gethostbyaddr", "socket.getnameinfo"), self._on_reverse_look_up),
            **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), self._on_change),
            "os.rename": lambda _source, target, *_: self._on_change(target),
            "open": self._on_open,
            "sqlite3.connect": self._on_change,
            "subprocess.Popen": lambda _program, args, *_: self._on_process(args),
            "os.posix_spawn": lambda _program, args, _env: self._on_process(args),
            "os.exec": lambda _program, args, _env: self._on_process(args),
            "os.system": self._on_process,
            "os.fork": lambda: self._note("process", "a fork of the program"),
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
        if not (self._is_live() or self._is_allowed(str(host), port)):
            raise ConnectionRefusedError(self._blocked(host, port))
        self._note("connection", _spelled(host, port))

    def _on_look_up(self, host: str | bytes | None, port: Any = None, *_: object) -> None:
        name = os.fsdecode(host or "").lower()
        known = name in ("", "localhost") or _is_address(name) or name in dict(self._allowed)
        if not (known or self._is_live()):
            raise socket.gaierror(socket.EAI_FAIL, self._blocked(name, port))

    def _on_reverse_look_up(self, *_: object) -> None:
        if not self._is_live():
            raise socket.herror("Backtrail blocks look-ups during a replay.")

    def _on_open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & _WRITING:
            self._on_change(path)

    def _on_change(self, path: Any, *_: object) -> None:
        if isinstance(path, int) or path in ("", ":memory:"):
            return
        name = os.path.abspath(os.fsdecode(path))
        if not (name.startswith(self._own_folders) or "__pycache__" in name or name == os.devnull):
            self._note("file", name.removeprefix(os.getcwd() + os.sep))

    def _on_process(self, args: Any) -> None:
        if any(frame.f_globals.get("__name__") in _PROBING_MODULES for frame in _stack()):
            return
        words = [args] if isinstance(args, str | bytes | os.PathLike) else args
        self._note("process", " ".join(map(os.fsdecode, words)))

    def _is_allowed(self, host: str, port: int | None) -> bool:
        return any(
            allowed_port in (None, port) and (host.lower() == allowed or host in _addresses(allowed))
            for allowed, allowed_port in self._allowed
        )

    def _blocked(self, host: object, port: object) -> str:
        self._note("blocked", target := _spelled(host, port))
        return f"Backtrail blocked a connection to {target}. To allow it, add --allow-host {target}"

    def _note(self, kind: str, subject: str) -> None:
        if (kind, subject) not in self._reported:
            self._reported.add((kind, subject))
            self._report(kind, subject)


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
    return any(name in _PAIR_MAKERS for name in calling_functions())


def calling_functions() -> Iterator[str]:
    """The names of the functions on this thread's stack."""
    return (frame.f_code.co_name for frame in _stack())


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _host_and_port(text: str) -> tuple[str, int | None]:
    host, colon, port = text.lower().rpartition(":")
    if colon and port.isdigit() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return text.lower().strip("[]"), None


def _spelled(host: object, port: object) -> str:
    if not port:
        return str(host)
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def _addresses(host: str) -> set[str]:
    with suppress(OSError, UnicodeError):
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()


def _is_address(name: str) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            return bool(socket.inet_pton(family, name))
    return False

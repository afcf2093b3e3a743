"""The hosts that the user allows, as `HOST` or `HOST:PORT`."""

import socket
from collections.abc import Iterable
from contextlib import suppress


class AllowedHosts:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._allowed = [host_and_port(host) for host in hosts]
        self.names = [name for name, _ in self._allowed]
        self.ports = [port for _, port in self._allowed]

    def allow(self, host: str, port: int | None) -> bool:
        """`host` is a name, or an address that an allowed name leads to."""
        return any(
            allowed_port in (None, port) and (host.lower() == allowed or host in _addresses(allowed))
            for allowed, allowed_port in self._allowed
        )


def host_and_port(text: str) -> tuple[str, int | None]:
    host, colon, port = text.lower().rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return text.lower().strip("[]"), None


def spelled(host: object, port: object) -> str:
    if not port:
        return str(host)
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def is_address(name: str) -> bool:
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            return bool(socket.inet_pton(family, name))
    return False


def _addresses(host: str) -> set[str]:
    with suppress(OSError, UnicodeError):
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()

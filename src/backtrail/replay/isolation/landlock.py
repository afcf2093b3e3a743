"""Has the kernel refuse TCP connections, whatever code opens them. Linux 6.7 offers that to any user."""

import os
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeVar

T = TypeVar("T")

# From linux/landlock.h and linux/prctl.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _FIRST_WITH_NETWORK = 1, 4
_CONNECT_TCP, _PORT_RULE = 2, 2
_SET_NO_NEW_PRIVILEGES = 38


@cache
def is_available() -> bool:
    return (
        sys.platform == "linux"
        and _bound("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)() >= _FIRST_WITH_NETWORK
    )


def start_sealed(start: Callable[[bool], T], ports: Sequence[int | None]) -> T:
    """Tells `start` whether the process that it makes, children included, can connect to these ports only."""
    from concurrent.futures import ThreadPoolExecutor

    # The seal is on a thread, for good. Processes inherit it.
    with prepared(ports) as seal, ThreadPoolExecutor(1) as thread:
        # The kernel may refuse, as after 16 nested seals. The other guards hold all the same.
        is_sealed = seal is not None and thread.submit(seal).exception() is None
        return thread.submit(start, is_sealed).result()


@contextmanager
def prepared(ports: Sequence[int | None]) -> Iterator[Callable[[], None] | None]:
    """Gives what seals the thread that calls it. That loads nothing, and so is safe just after a fork.

    There is none if a host has no port: the kernel tells ports apart, but not hosts.
    """
    handled = struct.pack("QQ", 0, _CONNECT_TCP)
    can_seal = None not in ports and is_available()
    if not can_seal or (rules := _bound("syscall", _CREATE_RULESET, handled, len(handled), 0)()) < 0:
        yield None
        return
    for port in ports:
        _bound("syscall", _ADD_RULE, rules, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)()
    steps = _bound("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0), _bound("syscall", _RESTRICT_SELF, rules, 0)

    def seal() -> None:
        if any(step() for step in steps):
            raise PermissionError("The kernel refused to close the network.")

    try:
        yield seal
    finally:
        os.close(rules)


def _bound(function: str, *arguments: int | bytes) -> Callable[[], int]:
    import ctypes

    words = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return partial(getattr(ctypes.CDLL(None), function), *words)

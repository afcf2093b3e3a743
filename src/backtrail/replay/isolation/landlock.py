"""Has the kernel refuse TCP connections, whatever code opens them. Linux 6.7 offers that to any user."""

import os
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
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
        and _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION) >= _FIRST_WITH_NETWORK
    )


def start_sealed(start: Callable[[], T], ports: Sequence[int]) -> T:
    """The process that `start` makes, and all its children, can connect to these ports only."""
    from concurrent.futures import ThreadPoolExecutor

    # The seal is on a thread, for good. Processes inherit it.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_seal, ports).result()
        return thread.submit(start).result()


def _seal(ports: Sequence[int]) -> None:
    """The kernel may refuse, as after 16 nested seals. The other guards hold all the same."""
    handled = struct.pack("QQ", 0, _CONNECT_TCP)
    if (rules := _call("syscall", _CREATE_RULESET, handled, len(handled), 0)) < 0:
        return
    for port in ports:
        _call("syscall", _ADD_RULE, rules, _PORT_RULE, struct.pack("QQ", _CONNECT_TCP, port), 0)
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def _call(function: str, *arguments: int | bytes) -> int:
    import ctypes

    words = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return int(getattr(ctypes.CDLL(None), function)(*words))

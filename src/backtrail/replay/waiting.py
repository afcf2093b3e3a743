"""Waits for the programs of reruns: one in the foreground, or many at once."""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import IO, TypeVar

from backtrail import launch

T = TypeVar("T")
R = TypeVar("R")

_POLL_S = 0.02
_given_up: ContextVar[threading.Event] = ContextVar("backtrail_given_up")


def in_parallel(work: Callable[[T], R], items: Iterable[T], jobs: int | None) -> Iterator[R]:
    """Up to `jobs` at a time, by default one for each core. Results keep the items' order.

    If they are given up, as by Ctrl-C, the programs under way are ended, and spend no more.
    """
    from concurrent.futures import ThreadPoolExecutor

    given_up = threading.Event()
    pool = ThreadPoolExecutor(jobs or os.cpu_count(), initializer=_given_up.set, initargs=(given_up,))
    try:
        yield from pool.map(work, items)
    finally:
        given_up.set()
        pool.shutdown(cancel_futures=True)


def wait_quietly(child: "subprocess.Popen[bytes]", timeout_s: float | None) -> int:
    deadline, given_up = time.monotonic() + (timeout_s or math.inf), _given_up.get(None)
    while time.monotonic() < deadline and not (given_up and given_up.is_set()):
        with suppress(subprocess.TimeoutExpired):
            return child.wait(_POLL_S)
    child.kill()
    return child.wait()


def wait_showing(child: "subprocess.Popen[bytes]", copy: IO[bytes], on_interrupt: Callable[[], None]) -> int:
    def pass_on(pipe: IO[bytes]) -> None:
        while data := os.read(pipe.fileno(), 65_536):
            with writing:
                for stream in (copy, sys.stdout.buffer):
                    stream.write(data)
                    stream.flush()

    if child.stdout is None:
        return launch.wait_in_foreground(child, on_interrupt)
    writing = threading.Lock()
    passing = threading.Thread(target=pass_on, args=(child.stdout,), daemon=True)
    passing.start()
    exit_code = launch.wait_in_foreground(child, on_interrupt)
    # A process that was left behind may hold the pipe open. A slow reader, such as a pager, is waited for.
    for _ in range(2):
        passing.join(0.5)
        with writing:
            pass
    return exit_code

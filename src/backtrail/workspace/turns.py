"""Work in a data folder that only one process may do at a time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backtrail.locks import is_locked, try_lock
from backtrail.settings import make_home

_POLL_S = 0.1


@contextmanager
def turn(home: Path, job: str, *, wait: bool = True) -> Iterator[bool]:
    """Whether this process may do `job`, which is always so if it waits."""
    make_home(home)
    with open(home / f"{job}.lock", "ab") as lock:
        while not (taken := try_lock(lock.fileno())) and wait:
            time.sleep(_POLL_S)
        yield taken


def is_taken(home: Path, job: str) -> bool:
    try:
        return is_locked(home / f"{job}.lock")
    except OSError:
        return False

"""Counts the calls that a full disk kept out of the journals.

A run notes its own gaps, but on a disk with no room left it cannot even do that. This count is written
over bytes that were set aside while there was room.
"""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from backtrail.locks import try_lock
from backtrail.settings import make_home

_FILE = "lost-calls"
_WIDTH = 16
_LOCK_TRIES = 100


@lru_cache(maxsize=8)
def set_aside(home: str) -> None:
    with suppress(OSError):
        make_home(Path(home))
        with open(Path(home, _FILE), "ab", buffering=0) as file:
            if not file.tell() and try_lock(file.fileno()):
                file.write(b" " * _WIDTH)


def count_lost_call(home: Path) -> None:
    with suppress(OSError), open(home / _FILE, "r+b", buffering=0) as file:
        # The program is never held up for long: past that, the count may miss one.
        for _ in range(_LOCK_TRIES):
            if try_lock(file.fileno()):
                break
            time.sleep(0.0005)
        total = _number(file.read(_WIDTH)) + 1
        file.seek(0)
        file.write(b"%*d" % (_WIDTH, total))


def lost_calls(home: Path) -> int:
    """Model and tool calls that ended unrecorded, since the folder was made."""
    try:
        return _number((home / _FILE).read_bytes()[:_WIDTH])
    except OSError:
        return 0


def _number(text: bytes) -> int:
    return int(text) if text.strip().isdigit() else 0

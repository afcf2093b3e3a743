"""The helper process of a recording program: it folds, indexes, prunes and sends runs on."""

import os
import sys
import threading
import time
from collections.abc import Callable

import msgspec

from backtrail.errors import BacktrailError
from backtrail.locks import try_lock
from backtrail.record.guard import warn_once
from backtrail.record.helper import LOCK_FILE
from backtrail.settings import Settings

_ROUND_S = 2.0
_LOCK_PATIENCE_S = 10


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(19)
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    program_ended = threading.Event()
    threading.Thread(target=_watch_lifeline, args=(program_ended,), daemon=True).start()
    with open(settings.home_path / LOCK_FILE, "wb") as lock:
        # Another program's helper either serves this folder already, or is about to end.
        for _ in range(_LOCK_PATIENCE_S):
            if try_lock(lock.fileno()):
                _serve(settings, program_ended)
                return
            time.sleep(1)


def _watch_lifeline(program_ended: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    program_ended.set()


def _serve(settings: Settings, program_ended: threading.Event) -> None:
    from backtrail.workspace import Workspace

    workspace = Workspace(settings)
    chores: list[Callable[[], object]] = [workspace.upkeep]
    if settings.forward:
        from backtrail.forward import Forwarder

        chores.insert(0, Forwarder(workspace).run_once)
    last_round = False
    while not last_round:
        last_round = program_ended.wait(_ROUND_S)
        # Closed between rounds: an in-process ClickHouse admits one process at a time.
        with workspace:
            for chore in chores:
                try:
                    chore()
                except (BacktrailError, OSError) as error:
                    warn_once(str(error))


if __name__ == "__main__":
    main()

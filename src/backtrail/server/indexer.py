"""Keeps the store's index up to date: in the server's own process, or under load in a second one.

Indexing costs as much as receiving does, and in one process the two would take turns. The second process
ends when the load does, so an idle server stays small. While it is behind, it only makes runs findable, and
it prices and diagnoses them once it has caught up.
"""

import gc
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps
from backtrail.settings import Settings
from backtrail.workspace import Workspace

BURST_RUNS = 10
"""With more runs than this waiting, the server leaves them to the second process."""
_BATCH_RUNS = 25
_LINGER_S = 3
_POLL_S = 0.02


class Indexer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._worker: subprocess.Popen[bytes] | None = None
        # An in-process ClickHouse admits one process at a time.
        self._can_share = not workspace.settings.store.startswith("chdb")

    def keep_up(self) -> None:
        if self._worker:
            if (exit_code := self._worker.poll()) is None:
                return
            self._worker, self._can_share = None, exit_code == 0
        elif self._can_share and len(self._workspace.share()) > BURST_RUNS:
            self._start_worker()
            return
        self._workspace.upkeep()

    def close(self) -> None:
        """What the worker has not indexed yet stays pending, for the next reader."""
        self._can_share = False
        if self._worker:
            self._worker.kill()
            self._worker.wait()

    def _start_worker(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        self._worker = subprocess.Popen(command, stdin=subprocess.PIPE)
        assert self._worker.stdin is not None
        # Not as an argument, which other users could see: the settings may hold keys.
        with self._worker.stdin as pipe:
            pipe.write(dumps(self._workspace.settings))


def _work(workspace: Workspace) -> None:
    undiagnosed: deque[str] = deque()
    busy_at = time.monotonic()
    while time.monotonic() - busy_at < _LINGER_S:
        if _advance(workspace, undiagnosed):
            busy_at = time.monotonic()
        else:
            workspace.upkeep()
            time.sleep(_POLL_S)


def _advance(workspace: Workspace, undiagnosed: deque[str]) -> bool:
    """Do a little of the most urgent work. False if none was done."""
    pending = workspace.share()
    if len(pending) > BURST_RUNS:
        workspace.indexer.index(batch := pending[:_BATCH_RUNS], diagnosed=False)
        undiagnosed += batch
    else:
        batch = pending or [undiagnosed.popleft() for _ in range(min(len(undiagnosed), BURST_RUNS))]
        workspace.indexer.index(batch)
    return workspace.share() != pending if pending else bool(batch)


if __name__ == "__main__":
    gc.set_threshold(100_000)
    try:
        settings = msgspec.json.decode(sys.stdin.buffer.read(), type=Settings)
        with suppress(KeyboardInterrupt), Workspace(settings) as opened:
            _work(opened)
    except BacktrailError as error:
        sys.exit(f"backtrail: {error}")

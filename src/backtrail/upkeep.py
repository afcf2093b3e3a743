"""The helper process of a recording program: it folds, indexes, prunes and sends runs on."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

import msgspec

from backtrail.errors import BacktrailError
from backtrail.locks import try_lock
from backtrail.record.helper import CHECK_EVERY_S, LOG_FILE, PATIENCE_S, lock_path
from backtrail.settings import Settings

if TYPE_CHECKING:
    from backtrail.workspace import Workspace

Chore = Callable[[], object]

_NICENESS = 10
"""A tenth of a busy core. With less, readers would wait for the store while a starved helper holds it."""
_ROUND_S = 2.0
_LOCK_POLL_S = 0.2
_REPEAT_AFTER_S = 600
_MAX_LOG_BYTES = 2**20


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    program_ended = threading.Event()
    threading.Thread(target=_watch_lifeline, args=(program_ended,), daemon=True).start()
    log = _Log(settings)
    while lock := _wait_for_turn(settings):
        with lock:
            _work(settings, log, _rounds(settings, program_ended))
        # With the lock let go first, no program can count on this helper and miss its last round.
        time.sleep(CHECK_EVERY_S)
        if not _others_record(settings):
            _work(settings, log, ["the last round"])
            if not _is_held_back(settings):
                return


def _wait_for_turn(settings: Settings) -> TextIO | None:
    """The lock, which holds the helper's process id. `None` if another helper goes on serving the folder."""
    lock = open(lock_path(settings), "a")  # noqa: SIM115
    give_up_at = time.monotonic() + PATIENCE_S
    while not try_lock(lock.fileno()):
        if time.monotonic() > give_up_at:
            lock.close()
            return None
        time.sleep(_LOCK_POLL_S)
    with suppress(OSError):
        lock.truncate(0)
        os.write(lock.fileno(), b"%d\n" % os.getpid())
    return lock


def _rounds(settings: Settings, program_ended: threading.Event) -> Iterator[None]:
    while not program_ended.wait(_ROUND_S):
        yield
    while _others_record(settings) or _is_held_back(settings):
        yield
        time.sleep(_ROUND_S)


class _Log:
    """Standard error, which is the folder's log file. It stays small however long the trouble lasts."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.home_path / LOG_FILE
        self._said_at: dict[str, float] = {}

    def warn(self, message: str) -> None:
        now = time.monotonic()
        self._said_at = {said: at for said, at in self._said_at.items() if now - at < _REPEAT_AFTER_S}
        if message not in self._said_at:
            self._said_at[message] = now
            with suppress(OSError):
                if self._path.stat().st_size > _MAX_LOG_BYTES:
                    os.truncate(self._path, 0)
                print(time.strftime("%Y-%m-%d %H:%M:%S"), message, file=sys.stderr)

    def attempt(self, chore: Chore) -> None:
        try:
            chore()
        except (BacktrailError, OSError) as error:
            self.warn(str(error))
        except Exception as bug:
            # Its text may quote a run.
            self.warn(f"Background work failed ({type(bug).__name__}), and will be tried again.")


def _watch_lifeline(program_ended: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    program_ended.set()


def _work(settings: Settings, log: _Log, rounds: Iterable[object]) -> None:
    from backtrail.workspace import Workspace

    workspace = Workspace(settings, log.warn)
    chores: list[Chore] = []
    log.attempt(lambda: chores.extend(_chores(workspace, log)))
    for _ in rounds:
        # Closed between rounds: an in-process ClickHouse admits one process at a time.
        with workspace:
            for chore in chores:
                log.attempt(chore)


def _chores(workspace: "Workspace", log: _Log) -> Iterator[Chore]:
    if workspace.settings.forward:
        from backtrail.forward import Forwarder

        yield Forwarder(workspace).run_once
    if workspace.settings.ship:
        from backtrail.fleet.shipping import Shipper

        # The server indexes these runs, and retention here could delete one that it has not had yet.
        yield Shipper(workspace, log.warn).keep_up
    else:
        yield workspace.upkeep


def _is_held_back(settings: Settings) -> bool:
    """Whether a shared store has yet to let the folder's last runs be forwarded."""
    if settings.forward and settings.store:
        from backtrail.forward import Forwarder
        from backtrail.workspace import Workspace

        with suppress(BacktrailError, OSError), Workspace(settings) as workspace:
            return Forwarder(workspace).is_held_back()
    return False


def _others_record(settings: Settings) -> bool:
    """Whether another program has a run open. It looks for a helper only as a run starts."""
    from backtrail.store.folding import list_journals

    for journal in list_journals(settings.home_path) if settings.sends_runs else ():
        with suppress(OSError):
            if journal.path.stat().st_size and journal.is_live:
                return True
    return False


if __name__ == "__main__":
    main()

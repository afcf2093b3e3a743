"""Keeps an evaluation going when a trial ends its whole process, as `os._exit` or a segmentation fault does.

The command starts itself again as a worker, which logs each trial that it begins. If the worker dies,
the next one reads from the log which trials were under way.
"""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn, Self

from backtrail.errors import BacktrailError
from backtrail.locks import is_locked, try_lock

_VARIABLE = "_BACKTRAIL_EVAL_FOLDER"
_ALIVE = "alive"
"""Locked for as long as the supervisor lives."""
_LOG = "begun"
"""Removed by a worker that ends of its own accord."""
_POLL_S = 0.05
_HANDLERS_S = 2


class Begun(NamedTuple):
    evaluation: str
    run: str
    position: int
    number: int


def is_worker() -> bool:
    return _VARIABLE in os.environ


def supervise(arguments: Sequence[str]) -> int:
    """Run `backtrail ARGUMENTS` in one worker after another until one finishes, and give its exit code."""
    with TemporaryDirectory(prefix="backtrail-") as folder, Path(folder, _ALIVE).open("wb") as alive:
        try_lock(alive.fileno())
        log = Path(folder, _LOG)
        log.touch()
        while True:
            before = log.read_bytes()
            code = _run_worker(arguments, folder)
            if not log.exists():
                return code
            # Each restart must follow a new trial, or there would be no end to them.
            if log.read_bytes() in (before, b""):
                raise BacktrailError(f"The process died outside any trial, with exit code {code}.")


def _run_worker(arguments: Sequence[str], folder: str) -> int:
    command = [sys.executable, "-P", "-m", "backtrail", *arguments]
    with subprocess.Popen(command, env=os.environ | {_VARIABLE: folder}) as worker:
        try:
            return worker.wait()
        except KeyboardInterrupt:
            # On Windows only the console sends it, and to both processes.
            if sys.platform != "win32":
                worker.send_signal(signal.SIGINT)
            code = worker.wait()
            if Path(folder, _LOG).exists():
                raise
            return code


class Worker:
    """The worker's side. It does not outlive its supervisor."""

    def __init__(self) -> None:
        self._folder = Path(os.environ.pop(_VARIABLE))
        rows = map(str.split, (self._folder / _LOG).read_text("ascii").splitlines())
        self.before_death = [Begun(row[0], row[1], int(row[2]), int(row[3])) for row in rows]
        """The trials that the previous worker began, finished or not."""
        self.left_threads = False
        """The thread of an agent or of a check may still be running, which would hold up an ordinary exit."""
        self._log = (self._folder / _LOG).open("wb", buffering=0)

    def __enter__(self) -> Self:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt_once)
        threading.Thread(target=self._end_with_supervisor, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._log.close()
        (self._folder / _LOG).unlink()

    def begin(self, trial: Begun) -> None:
        self._log.write("{} {} {} {}\n".format(*trial).encode())

    def _end_with_supervisor(self) -> None:
        with suppress(FileNotFoundError):
            while is_locked(self._folder / _ALIVE):
                time.sleep(_POLL_S)
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(1)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Standard output is the report's, so what the agent and its child processes print goes beside it."""
    ours = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(ours, 1)
        os.close(ours)


def exit_at_once(code: int) -> NoReturn:
    """An ordinary exit would wait for the threads and pools of a trial that hangs."""
    sys.stdout.flush()
    # Exit handlers send the last runs on, but one of them may wait for the same threads.
    handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    handlers.start()
    handlers.join(_HANDLERS_S)
    os._exit(code)


def _interrupt_once(*_: object) -> None:
    """Ctrl-C comes twice: from the terminal, and from the supervisor."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt

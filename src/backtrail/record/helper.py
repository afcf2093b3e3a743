"""Starts the upkeep process. A thread would take the program's own time, and make it unsafe to fork."""

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from backtrail.jsontext import dumps
from backtrail.locks import is_locked
from backtrail.settings import Settings

if TYPE_CHECKING:
    from subprocess import Popen

LOCK_FILE = "upkeep.lock"
_CHECK_EVERY_S = 30.0


class Helper:
    def __init__(self) -> None:
        self._born = time.monotonic()
        self._checked = float("-inf")
        self._child: Popen[bytes] | None = None

    def keep_running(self, settings: Settings) -> None:
        """Called as each run starts. A short script that sends nothing needs no helper."""
        now = time.monotonic()
        if now - self._checked < _CHECK_EVERY_S or not (
            settings.sends_runs or now - self._born > _CHECK_EVERY_S
        ):
            return
        self._checked = now
        with suppress(OSError):
            if is_locked(settings.home_path / LOCK_FILE):
                return
        self._start(settings)

    def hand_over(self, settings: Settings) -> None:
        """Called at exit, so that the last runs are sent without the program waiting."""
        if settings.sends_runs:
            self._start(settings)
        if self._child:
            # It outlives us on purpose, which `Popen` would otherwise warn of.
            self._child.returncode = 0

    def _start(self, settings: Settings) -> None:
        # In a frozen or embedding application, the executable is the application itself.
        is_python = os.path.basename(sys.executable or "").lower().startswith("python")
        if not (settings.upkeep and is_python) or (self._child and self._child.poll() is None):
            return
        import subprocess

        env = {name: value for name, value in os.environ.items() if name != "BACKTRAIL_LAUNCH"}
        with suppress(OSError), open(settings.home_path / "upkeep.log", "wb") as log:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "backtrail.upkeep"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=env,
                bufsize=0,
                start_new_session=True,
            )
            assert self._child.stdin is not None
            # The pipe stays open as a lifeline: it closes when the program ends, however it ends.
            self._child.stdin.write(dumps(settings) + b"\n")

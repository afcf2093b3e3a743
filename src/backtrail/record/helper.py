"""Starts the upkeep process. A thread would take the program's own time, and make it unsafe to fork."""

import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from backtrail.jsontext import dumps
from backtrail.locks import is_locked
from backtrail.settings import Settings

LOG_FILE = "upkeep.log"
CHECK_EVERY_S = 1.0
PATIENCE_S = 10.0
"""How long a new helper waits for its turn. A program starts no other meanwhile."""
_LONG_LIVED_S = 30.0
_SHELL = "/bin/sh"
# Descriptor 3 carries the input past `&`, which would replace it with /dev/null.
_DETACHED = [_SHELL, "-c", 'exec 3<&0; "$@" <&3 3<&- &', "backtrail"]


def lock_path(settings: Settings) -> Path:
    """Programs that share a folder share a helper, unless it would not send what they need sent."""
    return settings.home_path / f"upkeep{'-ship' * settings.ship}{'-forward' * bool(settings.forward)}.lock"


class Helper:
    def __init__(self) -> None:
        self._born = time.monotonic()
        self._check_at = self._started_at = -math.inf
        self._lifeline: int | None = None
        """A pipe to the helper, which closes when the program ends, however it ends."""

    def keep_running(self, settings: Settings) -> None:
        """Called as each run starts. A short script that sends nothing needs no helper."""
        now = time.monotonic()
        if now < self._check_at or not (settings.sends_runs or now - self._born > _LONG_LIVED_S):
            return
        self._check_at = now + CHECK_EVERY_S
        if not _is_served(settings):
            self._check_at, self._started_at = now + PATIENCE_S, now
            self._start(settings)

    def hand_over(self, settings: Settings) -> None:
        """Called at exit, so that the last runs are sent without the program waiting."""
        is_starting = time.monotonic() - self._started_at < PATIENCE_S
        if settings.sends_runs and not is_starting and not _is_served(settings):
            self._start(settings)

    def _start(self, settings: Settings) -> None:
        # In a frozen or embedding application, the executable is the application itself.
        if not (settings.upkeep and os.path.basename(sys.executable or "").lower().startswith("python")):
            return
        with suppress(OSError), open(settings.home_path / LOG_FILE, "ab") as log:
            far_end, lifeline = os.pipe()
            previous, self._lifeline = self._lifeline, lifeline
            try:
                _spawn(far_end, log)
                os.write(lifeline, dumps(settings) + b"\n")
            finally:
                os.close(far_end)
                if previous is not None:
                    os.close(previous)


def _is_served(settings: Settings) -> bool:
    try:
        return is_locked(lock_path(settings))
    except OSError:
        return False


def _spawn(stdin: int, log: IO[bytes]) -> None:
    """Through a shell that leaves at once, so that the program's `os.wait` finds no child of ours."""
    import subprocess

    detach = _DETACHED if os.path.exists(_SHELL) else []
    child = subprocess.Popen(
        [*detach, sys.executable, "-P", "-m", "backtrail.upkeep"],
        stdin=stdin,
        stdout=log,
        stderr=log,
        env={name: value for name, value in os.environ.items() if name != "BACKTRAIL_LAUNCH"},
        # Out of reach of Ctrl-C. Not a new session, to which Linux may give a full share however nice it is.
        process_group=0,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if detach:
        child.wait()
    # It outlives us on purpose, which `Popen` would otherwise warn of.
    child.returncode = 0

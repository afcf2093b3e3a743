"""This process's recording: its settings, and the run that takes calls made outside any other."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from backtrail.record import context, failures
from backtrail.record.content import Content
from backtrail.record.context import Scope
from backtrail.record.recorder import Recorder, RunAddress
from backtrail.record.runs import end_run, start_run
from backtrail.settings import Settings


class Process:
    def __init__(self, settings: Settings, labels: dict[str, Any]) -> None:
        self.settings = settings
        self.content = Content(settings)
        self.labels = labels
        """Given to every run that this process starts."""
        self.on_run: list[Callable[[Recorder], None]] = []
        """Called with each run that this process starts or joins, to give it its directors."""
        self.joined = False
        """The whole process is part of one run that `backtrail run` started."""
        self._root: Scope | None = None
        self._owner_pid: int | None = None
        self._lock = threading.RLock()

    def activate(self) -> None:
        """Record everything that this process does from now on."""
        global active
        active = self
        context.fallback = self.root_scope
        atexit.register(self._at_exit)

    def configure(self, settings: Settings) -> None:
        self.settings, self.content = settings, Content(settings)
        if self._root:
            self._root.recorder.settings, self._root.recorder.content = settings, self.content

    def start_run(self, labels: dict[str, Any], address: RunAddress | None = None) -> Recorder:
        return self._prepared(start_run(self.settings, self.content, self.labels | labels, address))

    def join(self, address: RunAddress) -> None:
        recorder = Recorder(self.settings, self.content, address, main=False)
        recorder.note("process.start", {"pid": os.getpid()})
        self.joined, self._root = True, self._prepared(recorder).scope

    def root_scope(self) -> Scope:
        if self._root is None:
            with self._lock:
                if self._root is None:
                    name = self.labels.get("name") or os.path.basename(sys.argv[0]) or "python"
                    labels = {
                        "name": name,
                        "command": [sys.executable, *sys.orig_argv[1:]],
                        "cwd": os.getcwd(),
                    }
                    self._root, self._owner_pid = self.start_run(labels).scope, os.getpid()
        return self._root

    def _prepared(self, recorder: Recorder) -> Recorder:
        for prepare in self.on_run:
            prepare(recorder)
        return recorder

    def _at_exit(self) -> None:
        if self._root is None:
            return
        recorder, error = self._root.recorder, failures.uncaught()
        if self._owner_pid == os.getpid():
            end_run(recorder, error)
            return
        if error is not None:
            recorder.note("process.error", *failures.describe(error, recorder.content))
        recorder.close()


active: Process | None = None

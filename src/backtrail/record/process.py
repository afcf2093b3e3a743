"""This process's recording: its settings, and the run that takes calls made outside any other."""

import atexit
import os
import random
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import to_builtins

from backtrail.jsontext import dumps
from backtrail.record import context, environment, failures, randomness
from backtrail.record.callsite import working_folder
from backtrail.record.content import Content
from backtrail.record.context import Scope
from backtrail.record.helper import Helper
from backtrail.record.recorder import Recorder, RunAddress
from backtrail.record.runs import end_run, start_run
from backtrail.record.stdin import StdinWatcher
from backtrail.settings import Settings, as_variables, load_settings

_EARLY_READS = 1000
_LINKED_AGENT_RUNS = 1000
_PRIVACY_SETTINGS = {"content", "redact_patterns"}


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
        self._random_state = random.getstate()
        self._stdin = StdinWatcher(self._keep_stdin)
        self._early_stdin: deque[tuple[str, str]] = deque(maxlen=_EARLY_READS)
        self._agent_run_ids: list[str] = []
        self._helper = Helper()
        self._launched = False
        self._started_runs = False
        self._lock = threading.RLock()

    def activate(self, *, at_start: bool = False) -> None:
        """Record everything that this process does from now on. `at_start`: the program has not begun."""
        global active
        active, self._launched = self, at_start
        context.fallback = self.root_scope
        self._random_state = random.getstate()
        self._stdin.install(untouched=at_start)
        atexit.register(self.finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def change_settings(self, options: dict[str, Any]) -> None:
        """Change the named settings, and keep the others."""
        # A run is kept in one folder, which its launcher has chosen.
        fixed = {"home": self.settings.home} if self.joined else {}
        self.configure(load_settings(**to_builtins(self.settings) | options | fixed))
        if self._launched:
            # The programs that this one starts are recorded too, and must keep no more than it does.
            os.environ.update(as_variables(self.settings, options.keys() & _PRIVACY_SETTINGS))

    def configure(self, settings: Settings) -> None:
        self.settings, self.content = settings, Content(settings)
        if self._root:
            self._root.recorder.configure(settings, self.content)
            self._root.recorder.note("run.update", self.content.rules())

    def start_run(self, labels: dict[str, Any], address: RunAddress | None = None) -> Recorder:
        recorder = self._prepared(start_run(self.settings, self.content, self.labels | labels, address))
        if "entry" in labels:
            self._link(recorder)
        if not recorder.offline:
            self._helper.keep_running(self.settings)
            self._started_runs = True
        return recorder

    def add_to(self, address: RunAddress) -> Recorder:
        """A recorder for a run that another process started."""
        return self._prepared(Recorder(self.settings, self.content, address, main=False))

    def join(self, address: RunAddress) -> None:
        """Make the whole process part of a run that another process started."""
        recorder = self.add_to(address)
        recorder.note("process.start", {"pid": os.getpid()})
        randomness.begin_process(recorder, self.content.redactor.text(" ".join(sys.orig_argv[1:]))[:200])
        self.joined, self._root = True, recorder.scope

    @property
    def started_root(self) -> Scope | None:
        """The root scope if there is one yet. Unlike `root_scope`, it starts no run."""
        return self._root

    def root_scope(self) -> Scope:
        if self._root is None:
            # A signal handler or a finalizer that makes a call meanwhile must not start another.
            with self._lock, context.using(False):
                if self._root is None:
                    self._root = self._start_own_run().scope
        return self._root

    def finish(self) -> None:
        """The process is about to exit."""
        self._stdin.flush()
        if self._root and not self._root.recorder.ended:
            self._leave(self._root.recorder)
        if self._started_runs:
            self._helper.hand_over(self.settings)
        _keep_interrupted_exit()

    def _renew_lock(self) -> None:
        """After a fork, the thread that held it may be gone."""
        self._lock = threading.RLock()

    def _leave(self, recorder: Recorder) -> None:
        error = failures.uncaught()
        recorder.close_streams(begun_only=False)
        if self._owner_pid == os.getpid():
            end_run(recorder, error, **environment.describe(self.content))
            return
        if error is not None:
            recorder.note("process.error", *failures.describe(error, recorder.content))
        recorder.note("process.end", environment.describe(self.content))
        recorder.close()

    def _start_own_run(self) -> Recorder:
        name = self.labels.get("name") or os.path.basename(sys.argv[0]) or "python"
        recorder = self.start_run(
            {"name": name, "command": [sys.executable, *sys.orig_argv[1:]], "cwd": working_folder()}
        )
        self._owner_pid = os.getpid()
        randomness.keep_state(recorder, self._random_state)
        while self._early_stdin:
            _write_stdin(recorder, *self._early_stdin.popleft())
        for run_id in self._agent_run_ids:
            recorder.note("run.update", {"agent_run_id": run_id})
        return recorder

    def _link(self, agent: Recorder) -> None:
        """A replay of an agent's run, or of the process's own, may reach the calls of the other."""
        own = self._root and self._root.recorder
        if own:
            agent.note("run.update", {"process_run_id": own.address.run_id})
        if len(self._agent_run_ids) < _LINKED_AGENT_RUNS:
            self._agent_run_ids.append(agent.address.run_id)
            if own:
                own.note("run.update", {"agent_run_id": agent.address.run_id})

    def _prepared(self, recorder: Recorder) -> Recorder:
        for prepare in self.on_run:
            prepare(recorder)
        return recorder

    def _keep_stdin(self, text: str, prompt: str) -> None:
        scope = context.enclosing_scope() or self._root
        if scope is None:
            # Reading alone starts no run: a chat loop's input belongs to the agent call that it is passed to.
            self._early_stdin.append((text, prompt))
        elif scope.within is None:
            _write_stdin(scope.recorder, text, prompt)


def _keep_interrupted_exit() -> None:
    """After an uncaught Ctrl-C, Python ends itself by SIGINT, which is what stops a shell's loop.

    Some versions remember only how the last `exec` of a string ended, and our imports at exit make more.
    """
    if type(failures.uncaught()) is KeyboardInterrupt:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _write_stdin(recorder: Recorder, text: str, prompt: str) -> None:
    try:
        # "Password: " may be all that tells what the answer is.
        if prompt and (exchange := recorder.content.redactor.text(prompt + text)).startswith(prompt):
            text = exchange.removeprefix(prompt)
        recorder.note("stdin", body=recorder.content.keep(dumps(text)))
    except Exception as error:
        recorder.swallow(error)


active: Process | None = None

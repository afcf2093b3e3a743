"""Runs a recorded program again in processes of its own: once in the foreground, or many times at once."""

import math
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Literal, NamedTuple, TypeVar

import msgspec

from backtrail import launch
from backtrail.errors import NoVerdictError
from backtrail.jsontext import dumps
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run
from backtrail.record.content import Content
from backtrail.record.recorder import RunAddress
from backtrail.record.runs import end_run, start_run
from backtrail.record.stdin import recorded_stdin
from backtrail.replay.halting import STOP_EVENT, Stop
from backtrail.replay.keys import dotenv_names, dummy_keys
from backtrail.replay.live_values import with_values
from backtrail.replay.plan import CLAIMS_FOLDER, VALUES_VARIABLE, Orders, Plan, is_named
from backtrail.replay.program import Program
from backtrail.replay.scratch import read_journals, scratch_settings
from backtrail.replay.tape import cut_tape
from backtrail.settings import Settings

Output = Literal["show", "capture", "both"]
"""What becomes of the program's output. With `both`, standard output is shown and captured."""

T = TypeVar("T")
R = TypeVar("R")

_POLL_S = 0.02
_given_up: ContextVar[threading.Event] = ContextVar("backtrail_given_up")


class Rerun(NamedTuple):
    run: Run
    """What the rerun recorded. Its steps name those that answered them in `served_from`."""
    stdout: str = ""
    stderr: str = ""

    @property
    def stop(self) -> Stop | None:
        """Why Backtrail stopped the program, if it did."""
        if unfit := next((note for note in self.run.notes if note.type == "capture.unfit"), None):
            return Stop(kind="failure", message=unfit.attrs["reason"])
        note = next((note for note in self.run.notes if note.type == STOP_EVENT), None)
        if note is not None:
            return msgspec.json.decode(note.body, type=Stop)
        if not any(event.type == "process.start" for event in self.run.events):
            return Stop(kind="failure", message="Backtrail never started in the program's Python.")
        return None


def check_replayable(run: Run, live_tools: Iterable[str]) -> None:
    """Refuse a run that has an obstacle, unless letting `live_tools` run removes it."""
    is_live = partial(is_named, patterns=tuple(live_tools))
    for obstacle in run.obstacles:
        step = run.steps[obstacle.step - 1] if obstacle.step else None
        if obstacle.kind == "inferred":
            lifted = all(is_live(step.name) for step in run.steps if step.inferred)
        else:
            lifted = (
                obstacle.kind == "result" and step is not None and step.kind == "tool" and is_live(step.name)
            )
        if not lifted:
            raise NoVerdictError(f"This run cannot be replayed. {obstacle.message}")


class Rerunner:
    def __init__(
        self,
        run: Run,
        program: Program,
        settings: Settings,
        *,
        load: Callable[[str], Run] | None = None,
        given: Mapping[str, str] | None = None,
    ) -> None:
        """With `load`, such as `Workspace.get`, reruns are kept in the data folder. Without, none is.

        `given` holds the user's values for stand-ins.
        """
        self.run, self.program, self.settings = run, program, settings
        self.tape = cut_tape(run)
        self._load = load
        self._loading = threading.Lock()
        self.given = dict(given or {})

    def check(self, plan: Plan) -> None:
        check_replayable(self.run, (*plan.live_tools, *self.settings.live_tools))
        if plan.to is not None and plan.fork is None:
            numbered_step(self.run, plan.to)

    def rerun(self, plan: Plan, output: Output = "capture", timeout_s: float | None = None) -> Rerun:
        """Run the program once. Any thread may call this with `capture`; the others need the main thread."""
        self.check(plan)
        with ExitStack() as stack:
            settings = self.settings if self._load else stack.enter_context(scratch_settings(self.settings))
            folder = Path(
                stack.enter_context(TemporaryDirectory(prefix="backtrail-", ignore_cleanup_errors=True))
            )
            labels = self._labels(plan)
            recorder = start_run(settings, Content(settings), labels)
            try:
                env = self._environment(plan, settings, recorder.address, folder, labels["hash_seed"])
                exit_code, stdout, stderr = self._execute(env, folder, output, timeout_s)
            except BaseException as error:
                end_run(recorder, error)
                raise
            end_run(recorder, **launch.outcome(exit_code))
            with self._loading:
                run_id = recorder.address.run_id
                return Rerun(
                    self._load(run_id) if self._load else read_journals(settings, run_id), stdout, stderr
                )

    def rerun_all(
        self, plans: Iterable[Plan], jobs: int | None = None, timeout_s: float | None = None
    ) -> Iterator[Rerun]:
        return self.in_parallel(lambda plan: self.rerun(plan, timeout_s=timeout_s), plans, jobs)

    def in_parallel(self, work: Callable[[T], R], items: Iterable[T], jobs: int | None) -> Iterator[R]:
        """Up to `jobs` at a time, by default one for each core. Results keep the items' order.

        If they are given up, as by Ctrl-C, the programs under way are ended, and spend no more.
        """
        from concurrent.futures import ThreadPoolExecutor

        given_up = threading.Event()
        pool = ThreadPoolExecutor(jobs or os.cpu_count(), initializer=_given_up.set, initargs=(given_up,))
        try:
            yield from pool.map(work, items)
        finally:
            given_up.set()
            pool.shutdown(cancel_futures=True)

    def _labels(self, plan: Plan) -> dict[str, Any]:
        run = self.run
        hash_seed = str(run.attrs.get("hash_seed"))
        labels = {
            "name": run.name,
            "origin": plan.origin,
            "parent_run_id": run.id,
            "hash_seed": hash_seed if hash_seed.isdigit() else str(random.SystemRandom().randrange(1, 2**32)),
            **self.program.labels,
        }
        if plan.fork:
            labels["fork"] = {"at": plan.fork.at, "edit": msgspec.to_builtins(plan.fork.edit)}
        return labels

    def _environment(
        self, plan: Plan, settings: Settings, address: RunAddress, folder: Path, hash_seed: str
    ) -> dict[str, str]:
        (folder / CLAIMS_FOLDER).mkdir()
        (orders := folder / "plan.json").write_bytes(
            dumps(Orders(plan=plan, tape=self.tape, entry=self.program.entry))
        )
        ours = {launch.PLAN_VARIABLE: str(orders), VALUES_VARIABLE: dumps(self.given).decode()}
        if self._load is None:
            ours |= {"BACKTRAIL_REDACT_KEY": settings.redact_key, "BACKTRAIL_MIN_FREE_MB": "0"}
        keys = dummy_keys(self.run, for_models=plan.fork is None)
        marked_live = any(step.attrs.get("live") for step in self.run.steps)
        if plan.live_tools or settings.live_tools or marked_live:
            # A dummy would hide the real key that a live tool needs.
            keys = {name: keys[name] for name in keys.keys() - dotenv_names(self.program.cwd)}
        return launch.environment(launch.Launch(address=address), settings, hash_seed) | keys | ours

    def _execute(
        self, env: dict[str, str], folder: Path, output: Output, timeout_s: float | None
    ) -> tuple[int, str, str]:
        # Files, not pipes: a process that the program leaves behind would hold a pipe open.
        paths = [folder / name for name in ("stdin", "stdout", "stderr")]
        paths[0].write_bytes(with_values(recorded_stdin(self.run.events).decode(), self.given).encode())
        with paths[0].open("rb") as stdin, paths[1].open("wb") as stdout, paths[2].open("wb") as stderr:
            streams: dict[Output, dict[str, Any]] = {
                "show": {},
                "both": {"stdout": subprocess.PIPE},
                "capture": {"stdout": stdout, "stderr": stderr},
            }
            child = launch.spawn(
                self.program.command, env, cwd=self.program.cwd, stdin=stdin, **streams[output]
            )
            interrupted = threading.Event()
            if output == "capture":
                exit_code = _wait(child, timeout_s)
            else:
                exit_code = _wait_showing(child, stdout, interrupted.set)
        # Ctrl-C proves nothing about the program, unless that is how the recording ended too.
        if interrupted.is_set() and exit_code not in (0, self.run.attrs.get("exit_code")):
            raise KeyboardInterrupt
        printed, errors = (path.read_text("utf-8", errors="replace") for path in paths[1:])
        return exit_code, printed, errors


def _wait(child: "subprocess.Popen[bytes]", timeout_s: float | None) -> int:
    deadline, given_up = time.monotonic() + (timeout_s or math.inf), _given_up.get(None)
    while time.monotonic() < deadline and not (given_up and given_up.is_set()):
        with suppress(subprocess.TimeoutExpired):
            return child.wait(_POLL_S)
    child.kill()
    return child.wait()


def _wait_showing(child: "subprocess.Popen[bytes]", copy: IO[bytes], on_interrupt: Callable[[], None]) -> int:
    def pass_on(pipe: IO[bytes]) -> None:
        while data := os.read(pipe.fileno(), 65_536):
            for stream in (copy, sys.stdout.buffer):
                stream.write(data)
                stream.flush()

    if child.stdout is None:
        return launch.wait_in_foreground(child, on_interrupt)
    passing = threading.Thread(target=pass_on, args=(child.stdout,), daemon=True)
    passing.start()
    exit_code = launch.wait_in_foreground(child, on_interrupt)
    passing.join(1)
    return exit_code

"""Runs a recorded program again, in processes of its own."""

import random
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

import msgspec

from backtrail import launch
from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.jsontext import dumps
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run
from backtrail.record.content import Content
from backtrail.record.recorder import Recorder
from backtrail.record.runs import end_run, start_run
from backtrail.record.stdin import recorded_stdin
from backtrail.replay.aftermath import note_effect
from backtrail.replay.halting import STOP_EVENT, Stop, cannot_hold_back
from backtrail.replay.isolation import landlock
from backtrail.replay.isolation.hosts import AllowedHosts
from backtrail.replay.isolation.proxies import with_dead_proxy
from backtrail.replay.keys import dotenv_names, dummy_keys
from backtrail.replay.live_values import with_values
from backtrail.replay.plan import CLAIMS_FOLDER, VALUES_VARIABLE, Orders, Plan, is_named
from backtrail.replay.program import Program, is_guarded_python
from backtrail.replay.scratch import read_journals, scratch_settings
from backtrail.replay.tape import cut_tape
from backtrail.replay.text_tools import find_text_tools
from backtrail.replay.waiting import wait_quietly, wait_showing
from backtrail.settings import Settings

Output = Literal["show", "capture", "both"]
"""What becomes of the program's output. With `both`, standard output is shown and captured."""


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
    bare = find_text_tools(run).inferred
    for obstacle in run.obstacles:
        step = run.steps[obstacle.step - 1] if obstacle.step else None
        if obstacle.kind == "inferred":
            bare += [step.name for step in run.steps if step.inferred]
        elif not (obstacle.kind == "result" and step and step.kind == "tool" and is_live(step.name)):
            raise NoVerdictError(f"This run cannot be replayed. {obstacle.message}")
    if unheld := [name for name in dict.fromkeys(bare) if not is_live(name)]:
        raise NoVerdictError(cannot_hold_back(unheld))


def companions_of(run: Run, load: Callable[[str], Run], live_tools: Sequence[str]) -> list[Run]:
    """After `init`, a process makes a run of each agent call, and one of its other calls.

    These are the others that `run` is linked to, as far as they are still stored and can be replayed.
    """
    label = "process_run_id" if "entry" in run.attrs else "agent_run_id"
    found = []
    for event in run.events:
        if event.type == "run.update" and label in event.attrs:
            with suppress(BacktrailError):
                check_replayable(other := load(event.attrs[label]), live_tools)
                found.append(other)
    return found


class Rerunner:
    def __init__(
        self,
        run: Run,
        program: Program,
        settings: Settings,
        *,
        load: Callable[[str], Run] | None = None,
        given: Mapping[str, str] | None = None,
        companions: Sequence[Run] = (),
    ) -> None:
        """With `load`, such as `Workspace.get`, reruns are kept in the data folder. Without, none is.

        `given` holds the user's values for stand-ins.
        """
        self.run, self.program, self.settings = run, program, settings
        self.tape = cut_tape(run, companions)
        # A command reads again what its agents read. An agent that is called by itself reads only its own.
        readers = (run,) if program.entry else (run, *companions)
        self._stdin = recorded_stdin(
            sorted((event for each in readers for event in each.events), key=attrgetter("ts"))
        )
        self._checked: set[tuple[str, ...]] = set()
        self._load = load
        self._loading = threading.Lock()
        self.given = dict(given or {})

    def check(self, plan: Plan) -> None:
        if plan.live_tools not in self._checked:
            check_replayable(self.run, (*plan.live_tools, *self.settings.live_tools))
            self._checked.add(plan.live_tools)
        if plan.to is not None and plan.fork is None:
            numbered_step(self.run, plan.to)

    def rerun(
        self, plan: Plan, output: Output = "capture", timeout_s: float | None = None, *, keep: bool = True
    ) -> Rerun:
        """Run the program once. Any thread may call this with `capture`; the others need the main thread."""
        self.check(plan)
        load = self._load if keep else None
        with ExitStack() as stack:
            settings = self.settings if load else stack.enter_context(scratch_settings(self.settings))
            folder = Path(
                stack.enter_context(TemporaryDirectory(prefix="backtrail-", ignore_cleanup_errors=True))
            )
            labels = self._labels(plan)
            recorder = start_run(settings, Content(settings), labels)
            try:
                env = launch.environment(
                    launch.Launch(address=recorder.address), settings, labels["hash_seed"]
                )
                if load is None:
                    env |= {"BACKTRAIL_REDACT_KEY": settings.redact_key, "BACKTRAIL_MIN_FREE_MB": "0"}
                start = partial(self._start, plan, recorder, env, folder)
                exit_code, stdout, stderr = self._execute(start, folder, output, timeout_s)
            except BaseException as error:
                end_run(recorder, error)
                raise
            end_run(recorder, **launch.outcome(exit_code))
            with self._loading:
                run_id = recorder.address.run_id
                return Rerun(load(run_id) if load else read_journals(settings, run_id), stdout, stderr)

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

    def _start(
        self, plan: Plan, recorder: Recorder, env: dict[str, str], folder: Path, **streams: Any
    ) -> "subprocess.Popen[bytes]":
        hosts, keys = AllowedHosts(plan.allowed_hosts), dummy_keys(self.run, for_models=plan.fork is None)
        has_live_tools = bool(plan.live_tools or self.settings.live_tools or self.tape.has_live_tools)
        if has_live_tools:
            # A dummy would hide the real key that a live tool needs.
            keys = {name: keys[name] for name in keys.keys() - dotenv_names(self.program.cwd)}
        else:
            env = with_dead_proxy(env, hosts.names)
        env |= keys | {
            launch.PLAN_VARIABLE: str(folder / "plan.json"),
            VALUES_VARIABLE: dumps(self.given).decode(),
        }
        (folder / CLAIMS_FOLDER).mkdir()

        def start(sealed: bool) -> "subprocess.Popen[bytes]":
            command = self.program.command
            orders = Orders(plan=plan, tape=self.tape, entry=self.program.entry, sealed=sealed)
            (folder / "plan.json").write_bytes(dumps(orders))
            if not ((sealed and not hosts.ports) or is_guarded_python(command)):
                note_effect(recorder, "unguarded", " ".join(command))
            return launch.spawn(command, env, cwd=self.program.cwd, **streams)

        # The kernel cannot tell one call from another.
        return start(False) if has_live_tools or plan.fork else landlock.start_sealed(start, hosts.ports)

    def _execute(
        self,
        start: Callable[..., "subprocess.Popen[bytes]"],
        folder: Path,
        output: Output,
        timeout_s: float | None,
    ) -> tuple[int, str, str]:
        # Files, not pipes: a process that the program leaves behind would hold a pipe open.
        paths = [folder / name for name in ("stdin", "stdout", "stderr")]
        paths[0].write_bytes(with_values(self._stdin.decode(), self.given).encode())
        with paths[0].open("rb") as stdin, paths[1].open("wb") as stdout, paths[2].open("wb") as stderr:
            streams: dict[Output, dict[str, Any]] = {
                "show": {},
                "both": {"stdout": subprocess.PIPE},
                "capture": {"stdout": stdout, "stderr": stderr},
            }
            child = start(stdin=stdin, **streams[output])
            interrupted = threading.Event()
            if output == "capture":
                exit_code = wait_quietly(child, timeout_s)
            else:
                exit_code = wait_showing(child, stdout, interrupted.set)
        # Ctrl-C proves nothing about the program, unless that is how the recording ended too.
        if interrupted.is_set() and exit_code not in (0, self.run.attrs.get("exit_code")):
            raise KeyboardInterrupt
        printed, errors = (path.read_text("utf-8", errors="replace") for path in paths[1:])
        return exit_code, printed, errors

"""What a pinned test calls. The test names the program: a recording never starts anything by itself."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.model.run import Failure, Run
from backtrail.record.agent_spans import as_agent
from backtrail.replay.in_process import replay_call, replaying
from backtrail.replay.plan import Plan
from backtrail.replay.program import Program, named_program
from backtrail.replay.rerun import Rerunner
from backtrail.replay.verdict import Verdict, judge
from backtrail.settings import Settings, load_settings
from backtrail.testing.explaining import last_pinned
from backtrail.testing.recordings import read_recording

__tracebackhide__ = True

_File = str | os.PathLike[str]


class Replayed(NamedTuple):
    run: Run
    """What the replay recorded, for assertions."""
    stdout: str = ""
    """What the program printed, if it had a process of its own."""

    @property
    def answer(self) -> Any:
        """As plain, redacted data."""
        return self.run.answer

    @property
    def error(self) -> Failure | None:
        return self.run.error


def replay_agent(
    recording: _File,
    agent: str,
    *,
    cwd: _File = ".",
    import_from: _File = ".",
    own_process: bool = False,
    env: Mapping[str, str] | None = None,
    live_tools: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
) -> Replayed:
    """Call `MODULE:FUNCTION` with the recorded arguments, offline, and fail unless it does as recorded.

    `import_from` is the folder that holds the module, from `cwd`. `own_process` is for a script that
    cannot simply be imported.
    """
    recorded = read_recording(Path(recording))
    plan = Plan(live_tools=tuple(live_tools), allowed_hosts=tuple(allow_hosts))
    with chdir(cwd), _variables(env or {}):
        settings, root = load_settings(), Path(import_from).resolve()
        last_pinned[:] = [(recorded, settings)]
        if own_process:
            return _in_own_process(recorded, _calling(recorded, agent, root), plan, settings)
        with _importing_from(root):
            replay = replay_call(
                recorded, as_agent(_imported(agent, recorded, plan, settings)), plan, settings
            )
    _insist_on(replay.verdict, replay.error)
    return Replayed(replay.run)


def replay_command(
    recording: _File,
    command: Sequence[_File],
    *,
    cwd: _File = ".",
    env: Mapping[str, str] | None = None,
    live_tools: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
) -> Replayed:
    """Run `command` against the recording, offline, and fail unless it does as recorded."""
    recorded = read_recording(Path(recording))
    plan = Plan(live_tools=tuple(live_tools), allowed_hosts=tuple(allow_hosts))
    with chdir(cwd), _variables(env or {}):
        if (program := named_program(recorded, [os.fspath(word) for word in command])) is None:
            raise BacktrailError("The command is empty.")
        settings = load_settings()
        last_pinned[:] = [(recorded, settings)]
        return _in_own_process(recorded, program, plan, settings)


def _in_own_process(recorded: Run, program: Program, plan: Plan, settings: Settings) -> Replayed:
    rerun = Rerunner(recorded, program, settings).rerun(plan)
    # Pytest shows what a failed test printed.
    sys.stdout.write(rerun.stdout)
    sys.stderr.write(rerun.stderr)
    _insist_on(judge(recorded, rerun))
    return Replayed(rerun.run, rerun.stdout)


def _calling(recorded: Run, agent: str, root: Path) -> Program:
    module, _, function = agent.partition(":")
    file = str(root.joinpath(*module.split("."))) + ".py"
    is_script = recorded.attrs.get("entry", {}).get("module", "__main__") == "__main__"
    program = named_program(recorded, agent=f"{file}:{function}" if is_script else agent)
    assert program is not None
    assert program.entry is not None
    return program._replace(entry=replace(program.entry, file=file))


def _imported(agent: str, recorded: Run, plan: Plan, settings: Settings) -> Callable[..., Any]:
    """A module may make its client, call `init()` or even call its agent as it is imported.

    So it is imported in a replay of its own, where it finds keys and can reach nothing.
    """
    module, _, function = agent.partition(":")
    if module not in sys.modules:
        with replaying(recorded, plan, settings) as importing:
            import_module(module)
        if module not in sys.modules:
            raise AssertionError(f"Importing {module} made calls of its own. {importing.verdict}")
    found: Callable[..., Any] = attrgetter(function)(sys.modules[module])
    return found


@contextmanager
def _variables(env: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in env if name in os.environ}
    os.environ.update(env)
    try:
        yield
    finally:
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _importing_from(root: Path) -> Iterator[None]:
    sys.path.insert(0, str(root))
    try:
        yield
    finally:
        sys.path.remove(str(root))


def _insist_on(verdict: Verdict, cause: Exception | None = None) -> None:
    if verdict.verdict != "faithful":
        raise AssertionError(
            f"{verdict}\nIf the change is meant, record the run again, "
            "and pin it with the same --name and --force."
        ) from cause

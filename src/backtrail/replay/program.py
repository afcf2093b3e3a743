"""What a rerun starts, and whether it may. A recording is data: it starts nothing that the user did not."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Raw

from backtrail import values
from backtrail.errors import BacktrailError, NoVerdictError
from backtrail.jsontext import dumps
from backtrail.model.run import Run
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.live_values import with_values
from backtrail.replay.plan import Entry

_CALL_ENTRY = "from backtrail.replay.entry import main; main()"
_NAME_IT = "Name the program: add `-- COMMAND`, or `--agent MODULE:FUNCTION`."


class Program(NamedTuple):
    command: Sequence[str]
    cwd: str
    entry: Entry | None = None
    """The agent function that `command` imports and calls."""

    @property
    def labels(self) -> dict[str, Any]:
        """For the rerun's own record, so that it can be run again in turn."""
        if (entry := self.entry) is None:
            return {"command": self.command, "cwd": self.cwd}
        named = {"module": entry.module, "function": entry.function, "file": entry.file}
        return {"entry": named, "cwd": self.cwd}


def named_program(run: Run, command: Sequence[str] = (), agent: str | None = None) -> Program | None:
    """The command or the `MODULE:FUNCTION` that the user named, if any. It runs in the working folder."""
    if command and agent:
        raise BacktrailError("Name either a command or an agent function, not both.")
    if command:
        return _checked(Program(command, os.getcwd()))
    if agent is None:
        return None
    module, _, function = agent.rpartition(":")
    if not (module and function):
        raise BacktrailError(f"{agent} is not of the form MODULE:FUNCTION, as in agent:plan_trip.")
    recorded_in_script = _recorded_entry(run).get("module", "__main__") == "__main__"
    # The recording knows a script's classes as those of `__main__`.
    script = module if module.endswith(".py") else module.replace(".", os.sep) + ".py" * recorded_in_script
    if os.path.isfile(script):
        return _calling(run, "__main__", function, os.path.abspath(script), os.getcwd())
    return _calling(run, module, function, None, os.getcwd())


def recorded_program(run: Run, *, recorded_here: bool, given: Mapping[str, str]) -> Program:
    """What the run itself was started with. `given` holds the user's values for stand-ins."""
    entry, command, cwd = _recorded_entry(run), run.attrs.get("command"), run.attrs.get("cwd")
    if not (entry or command) or not cwd:
        raise NoVerdictError(f"This run does not say how it was started. {_NAME_IT}")
    if not recorded_here:
        started = f"{entry.get('module')}:{entry.get('function')}" if entry else _spelled(command)
        raise NoVerdictError(
            f"This run was not recorded here, so Backtrail starts nothing on its word. {_NAME_IT} "
            f"It says that it ran: {started!r}"
        )
    if not os.path.isdir(cwd := _unredacted(cwd, given)):
        raise NoVerdictError(f"This run was recorded in {cwd}, which is gone. {_NAME_IT}")
    if entry:
        file = entry.get("file") and _unredacted(entry["file"], given)
        return _calling(run, entry["module"], entry["function"] or "", file, cwd)
    return _checked(Program([_unredacted(word, given) for word in command or ()], cwd))


def entry_of(run: Run, module: str, function: str, file: str | None = None) -> Entry:
    """The call of the run's outermost agent."""
    agent = next((span for span in run.spans if span.kind == "agent"), None)
    starts = (event for event in run.events if event.type == "span.start")
    start = next((event for event in starts if agent and event.span_id == agent.id), None)
    if start is None or not isinstance(arguments := start.read_body(), dict):
        raise NoVerdictError("This run holds no call of an @agent function. Name its command: -- COMMAND")
    # The object of a method is never recorded. The program's own takes its place.
    arguments = {name: value for name, value in arguments.items() if name not in ("self", "cls")}
    if lost := values.unrestorable(arguments):
        raise NoVerdictError(
            f"{function} was called with {lost}, which a recording cannot hold. Put @backtrail.agent on a "
            "function of plain arguments, or name a command that calls this one: -- COMMAND"
        )
    return Entry(module=module, function=function, file=file, arguments=Raw(dumps(arguments)))


def _calling(run: Run, module: str, function: str, file: str | None, cwd: str) -> Program:
    if "<" in function or (module == "__main__" and not file):
        raise NoVerdictError(
            f"{function} cannot be imported: it is not defined at the top level of a file. {_NAME_IT}"
        )
    return Program([sys.executable, "-c", _CALL_ENTRY], cwd, entry_of(run, module, function, file))


def _recorded_entry(run: Run) -> dict[str, Any]:
    entry = run.attrs.get("entry")
    return entry if isinstance(entry, dict) else {}


def _unredacted(text: str, given: Mapping[str, str]) -> str:
    for stand_in in find_stand_ins(text):
        if stand_in.text not in given:
            raise NoVerdictError(
                f"The recorded command holds {stand_in.text}, which stands in for a redacted value. "
                f"Give the value with --value '{stand_in.text}=VALUE', or name the command: -- COMMAND"
            )
    return with_values(text, given)


def is_guarded_python(command: Sequence[str]) -> bool:
    """Whether Backtrail starts in the command's own process, before any other code."""
    return bool(command) and _is_python(command[0]) and not _skipping_flag(command)


def _checked(program: Program) -> Program:
    if flag := _skipping_flag(program.command):
        raise NoVerdictError(f"Python's {flag} keeps Backtrail from holding calls back. Leave it out.")
    return program


def _skipping_flag(command: Sequence[str]) -> str | None:
    """Python's -E, -I and -S would skip Backtrail's start, and so run the program for real."""
    in_options = False
    for word in command:
        if in_options and re.match(r"-[bBdiOPqRsuvx]*[EIS]", word):
            return word
        is_option = word.startswith("-") and word[:2] not in ("-c", "-m")
        in_options = _is_python(word) or (in_options and is_option)
    return None


def _is_python(word: str) -> bool:
    return bool(re.fullmatch(r"(?i)(python|pypy|py)[\d.]*w?(\.exe)?", os.path.basename(word)))


def _spelled(command: Any) -> str:
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command)

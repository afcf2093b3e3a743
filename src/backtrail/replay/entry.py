"""Calls an agent function with its recorded arguments. In a rerun's process, `main` imports it first."""

import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any, NoReturn

from backtrail import values
from backtrail.errors import Halt, NoVerdictError
from backtrail.jsontext import dumps, loads
from backtrail.record import process
from backtrail.record.agent_spans import as_agent
from backtrail.record.randomness import follow_states
from backtrail.replay.halting import STOP_EVENT, Stop
from backtrail.replay.live_values import LiveValues
from backtrail.replay.plan import VALUES_VARIABLE, Entry
from backtrail.replay.swapping import swapped

_SCRIPT = "__mp_main__"
"""The name that `multiprocessing` too gives a script that it imports, so that its main block is skipped."""


class _AgentCalled(Halt):
    """A script with no main guard has reached its own call of an agent."""


def prepare_call(function: Callable[..., Any], entry: Entry, given: Mapping[str, str]) -> Callable[[], Any]:
    """What makes the recorded call, and sees it through to its end."""
    try:
        named = values.restore(loads(LiveValues({}, given).put_into(bytes(entry.arguments).decode())))
        args, kwargs = _spread(function, named)
    except (values.UnrestorableError, TypeError) as error:
        raise NoVerdictError(
            f"{entry.function} cannot be called with its recorded arguments: {error}. "
            "Name a command that calls it: -- CMD"
        ) from None
    agent = as_agent(function)
    return lambda: _finished(agent(*args, **kwargs))


def _spread(function: Callable[..., Any], named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A recording names every argument, even those that must be passed by position."""
    signature = inspect.signature(function)
    args: list[Any] = []
    for name, parameter in signature.parameters.items():
        if name not in named or parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            break
        value = named.pop(name)
        args += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
    signature.bind(*args, **named)
    return args, named


def _finished(result: Any) -> Any:
    if inspect.isgenerator(result):
        return list(result)
    if not (inspect.iscoroutine(result) or inspect.isasyncgen(result)):
        return result
    import asyncio

    async def finish() -> Any:
        return await result if inspect.iscoroutine(result) else [item async for item in result]

    return asyncio.run(finish())


def _import_function(entry: Entry, active: process.Process) -> Callable[..., Any]:
    def stop_importing(*_: object) -> NoReturn:
        raise _AgentCalled

    try:
        # In a process that has not joined a run, an outermost agent call begins by starting one.
        with swapped(active, "joined", False), swapped(active, "start_run", stop_importing):
            module = _import_module(entry)
        *path, name = entry.function.split(".")
        owner = reduce(getattr, path, module)
        function: Callable[..., Any] = getattr(owner, name)
    except (Exception, SystemExit) as error:
        raise NoVerdictError(
            f"Cannot import {entry.function} from {entry.file or entry.module}: {error!r}. "
            "Name it with --agent MODULE:FUNCTION, or name a command: -- CMD"
        ) from None
    if not (isinstance(owner, type) and "self" in inspect.signature(function).parameters):
        return function
    objects = {id(found): found for found in vars(module).values() if issubclass(type(found), owner)}
    if len(objects) != 1:
        raise NoVerdictError(
            f"{entry.function} needs a live {owner.__name__} object, and its module has {len(objects)}. "
            f"Name one with --agent MODULE:OBJECT.{name}, or name a command: -- CMD"
        )
    return MethodType(function, *objects.values())


def _import_module(entry: Entry) -> ModuleType:
    """Unlike `import`, this keeps a module whose execution is cut short."""
    if entry.file:
        depth = entry.module.count(".") + os.path.basename(entry.file).startswith("__init__.")
        sys.path.insert(0, os.path.normpath(os.path.join(entry.file, *[".."] * (depth + 1))))
    if entry.module == "__main__":
        spec = importlib.util.spec_from_file_location(_SCRIPT, entry.file)
    else:
        spec = importlib.util.find_spec(entry.module)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"no module named {entry.module}")
    if spec.name in sys.modules and spec.name != _SCRIPT:
        return sys.modules[spec.name]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if spec.name == _SCRIPT:
        sys.modules["__main__"], sys.argv[:] = module, [entry.file or ""]
        # As in a script that is run, so that `multiprocessing` finds it by its path.
        module.__spec__, module.__package__ = None, _package_of(entry.file or "")
    # A chat loop with no main guard finds no input: what it read is in the agent's arguments, and what the
    # run has kept is for the agent itself to read.
    with open(os.devnull) as nothing, swapped(sys, "stdin", nothing), suppress(_AgentCalled, EOFError):
        spec.loader.exec_module(module)
    return module


def _package_of(script: str) -> str | None:
    """A script inside a package was run with `-m`, and may import relatively."""
    folder = Path(script).parent
    if not ((folder / "__init__.py").exists() and folder.is_relative_to(Path.cwd())):
        return None
    return ".".join(folder.relative_to(Path.cwd()).parts)


def main() -> None:
    from backtrail.replay.child import director, orders

    if orders is None or orders.entry is None or director is None or process.active is None:
        sys.exit("backtrail: this process was not started by a replay.")
    try:
        function = _import_function(orders.entry, process.active)
        call = prepare_call(function, orders.entry, loads(os.environ.get(VALUES_VARIABLE, "{}")))
    except NoVerdictError as refusal:
        recorder = process.active.root_scope().recorder
        stop = Stop(kind="unrestorable", message=str(refusal))
        recorder.note(STOP_EVENT, {"kind": stop.kind}, recorder.content.keep(dumps(stop)))
        sys.exit(refusal.exit_code)
    director.leave_import()
    follow_states(event for event in orders.tape.events if event.run_id == orders.tape.run_id)
    call()

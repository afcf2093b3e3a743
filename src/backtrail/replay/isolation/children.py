"""Decides which guards each program that the rerun starts is put under."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from backtrail.launch import PLAN_VARIABLE
from backtrail.replay.isolation import landlock
from backtrail.replay.isolation.hosts import AllowedHosts
from backtrail.replay.isolation.proxies import with_dead_proxy
from backtrail.replay.program import is_guarded_python
from backtrail.replay.swapping import swapped

_WAITING = (subprocess.run.__code__, subprocess.call.__code__)
_starting_held = ContextVar("backtrail_starting_held", default=False)


@dataclass(kw_only=True)
class Children:
    """One that runs on beside the program may be the server that a live tool will call, as with MCP."""

    hosts: AllowedHosts
    is_live: Callable[[], bool]
    """Whether the calling code may connect."""
    has_named_live_tools: Callable[[], bool]
    has_marked_live_tools: bool
    may_make_live_calls: bool
    """Any child may lead to a Python process of the program's, and a seal cannot be lifted."""
    sealed: bool
    """This process is, and so are all that it starts."""

    def is_held(self) -> bool:
        """Whether the process that is being started can open no TCP connection unseen."""
        return (self.sealed and not self.hosts.ports) or _starting_held.get()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        start = subprocess.Popen.__init__

        @wraps(start)
        def start_guarded(child: Any, /, args: Any, *more: Any, **options: Any) -> None:
            with ExitStack() as stack:
                is_held = self._guard(args, options, stack, runs_on=sys._getframe(1).f_code not in _WAITING)
                stack.callback(_starting_held.reset, _starting_held.set(is_held))
                start(child, args, *more, **options)

        def system(command: Any) -> int:
            code = subprocess.call(command, shell=True, close_fds=False)
            return code if os.name == "nt" else code << 8 if code >= 0 else -code

        with swapped(subprocess.Popen, "__init__", start_guarded), swapped(os, "system", system):
            yield

    def _guard(self, args: Any, options: dict[str, Any], stack: ExitStack, *, runs_on: bool) -> bool:
        """Change the options of a `Popen`, and say whether it is then held."""
        guards_itself = _guards_itself(args, options.get("env"))
        if self.is_live() or (runs_on and self.has_named_live_tools()):
            return guards_itself
        env = os.environ if options.get("env") is None else options["env"]
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        options["env"] = with_dead_proxy(decoded, self.hosts.names)
        # One that guards itself may make live calls, though the recording has no such process.
        if (
            guards_itself
            or self.sealed
            or self.may_make_live_calls
            or (runs_on and self.has_marked_live_tools)
        ):
            return guards_itself
        if (seal := stack.enter_context(landlock.prepared(self.hosts.ports))) is None:
            return False
        own = options.get("preexec_fn") or bool
        options["preexec_fn"] = lambda: (seal(), own())
        return not self.hosts.ports


def _guards_itself(args: Any, env: Mapping[Any, Any] | None) -> bool:
    inherits = {PLAN_VARIABLE, "PYTHONPATH"} <= (os.environ if env is None else env).keys()
    return inherits and isinstance(args, list | tuple) and is_guarded_python([*map(os.fsdecode, args)])

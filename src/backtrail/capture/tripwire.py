"""Stops a replay in which an upgraded framework runs a recorded tool without passing its hook.

A hook that is gone is reported when its library is imported. One that is still there but no longer on the
way to the tool can only be found out by watching for the tool's own function. That slows every Python
call down, so it is done only when a hooked library has a version that is neither recorded nor tested.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

import msgspec

from backtrail.capture import unfit
from backtrail.record.context import current_scope
from backtrail.record.process import Process
from backtrail.record.seam import Call, Director

if TYPE_CHECKING:
    from backtrail.model.run import Run


class Hooked(msgspec.Struct):
    """What a recording relied on its hooks for."""

    functions: set[str] = set()
    """Those of the frameworks' tools, as `module:qualified name`."""
    versions: dict[str, str] = {}
    """Of the packages that the run used."""


def hooked_in(run: "Run") -> Hooked:
    functions = {step.attrs["implementation"] for step in run.tool_steps if "implementation" in step.attrs}
    return Hooked(functions, run.attrs.get("packages") or {}) if functions else Hooked()


@contextmanager
def watching(process: Process, hooked: Hooked) -> Iterator[None]:
    if not hooked.functions or not (changed := _changed_libraries(hooked.versions)):
        yield
        return
    tripwire, profilers = _Tripwire(hooked.functions, changed), (sys.getprofile(), threading.getprofile())
    process.on_run.append(lambda recorder: recorder.directors.insert(0, tripwire))
    try:
        yield
    finally:
        sys.setprofile(profilers[0])
        threading.setprofile(profilers[1])


def _changed_libraries(recorded: dict[str, str]) -> list[str]:
    from backtrail.capture.libraries import FRAMEWORKS, installed_version

    changed = []
    for library in FRAMEWORKS:
        was = recorded.get(library.name) or recorded.get(library.name.replace("-", "_"))
        if was and (now := installed_version(library)) not in (None, was, library.tested):
            changed.append(f"{library.name} {now}")
    return changed


class _Tripwire(Director):
    def __init__(self, functions: set[str], libraries: list[str]) -> None:
        self._functions = functions
        self._names = {function.partition(":")[2] for function in functions}
        self._libraries = ", ".join(libraries)

    def direct(self, call: Call) -> None:
        # Not from the start, when the program has its frameworks still to import.
        threading.setprofile(self._see)
        sys.setprofile(self._see)

    def _see(self, frame: FrameType, event: str, _argument: object) -> None:
        if event != "call" or (name := frame.f_code.co_qualname) not in self._names:
            return
        if f"{frame.f_globals.get('__name__')}:{name}" not in self._functions:
            return
        if (scope := current_scope()) and scope.within is None:
            reason = (
                f"The tool {name} was about to run for real: under {self._libraries}, it was called where "
                "no hook holds it back. Install the version that made the recording, or record again."
            )
            unfit.mark_run(scope.recorder, reason)

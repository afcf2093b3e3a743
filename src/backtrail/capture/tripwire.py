"""Stops a replay in which an upgraded framework runs a recorded tool without passing its hook.

A hook that is gone is reported when its library is imported. One that is still there but no longer on the
way to the tool can only be found out by watching for the tool's own function. That slows every Python
call down, so it is done only when a hooked library has a version that is neither recorded nor tested.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from types import CodeType, FrameType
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
    """Those of the frameworks' tools, each as `implementation_label` gives it."""
    versions: dict[str, str] = {}
    """Of the packages that the run used."""


def hooked_in(run: "Run") -> Hooked:
    functions = {step.attrs["implementation"] for step in run.tool_steps if "implementation" in step.attrs}
    return Hooked(functions, run.attrs.get("packages") or {}) if functions else Hooked()


def implementation_label(code: CodeType) -> str:
    """Not by module: a script is `__main__` when it is run, and has its own name when it is imported."""
    return f"{os.path.basename(code.co_filename)}:{code.co_qualname}"


@contextmanager
def watching(process: Process, hooked: Hooked) -> Iterator[None]:
    tripwire, profilers = _Tripwire(hooked), (sys.getprofile(), threading.getprofile())
    if hooked.functions:
        process.on_run.append(lambda recorder: recorder.directors.insert(0, tripwire))
    try:
        yield
    finally:
        if tripwire.is_set:
            sys.setprofile(profilers[0])
            threading.setprofile(profilers[1])


class _Tripwire(Director):
    def __init__(self, hooked: Hooked) -> None:
        self._hooked = hooked
        self._names = {function.rpartition(":")[2] for function in hooked.functions}
        self.is_set = False

    def direct(self, call: Call) -> None:
        # Not from the start, when the program has its frameworks still to import.
        if self._unproven:
            self.is_set = True
            threading.setprofile(self._see)
            sys.setprofile(self._see)

    @cached_property
    def _unproven(self) -> list[str]:
        from backtrail.capture.libraries import FRAMEWORKS, installed_version

        return [
            f"{library.name} {version}"
            for library in FRAMEWORKS
            if (recorded := self._hooked.versions.get(library.name))
            and (version := installed_version(library)) not in (None, recorded, library.tested)
        ]

    def _see(self, frame: FrameType, event: str, _argument: object) -> None:
        if event != "call" or (code := frame.f_code).co_qualname not in self._names:
            return
        if (
            implementation_label(code) in self._hooked.functions
            and (scope := current_scope())
            and not scope.within
        ):
            reason = (
                f"The tool {code.co_qualname} was about to run for real: under {', '.join(self._unproven)}, "
                "it was called where no hook holds it back. Install the version that made the recording, "
                "or record again."
            )
            unfit.mark_run(scope.recorder, reason)

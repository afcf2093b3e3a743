"""What happens when a hook no longer fits its library, or a call is seen that cannot be held back.

While recording, the program goes on and its run is marked as not replayable. In a replay it is
stopped, since the call would be made for real.
"""

import re
from functools import partial
from typing import NoReturn

from backtrail.errors import Halt
from backtrail.record import context, process
from backtrail.record.context import Scope
from backtrail.record.guard import warn_once
from backtrail.record.recorder import Recorder
from backtrail.record.seam import Call, Director

_MODEL_SOCKETS = r"/(realtime|responses|live|interactions)\b|BidiGenerate"


class Unfit(Halt):
    """A replay met something that it cannot hold back."""


class _Marked(Director):
    """Stops a replay again at each call, in case the program caught the first stop."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def direct(self, call: Call) -> None:
        if call.recorder.offline:
            self.stop()

    def stop(self) -> NoReturn:
        raise Unfit(self.reason) from None


def cause_of(error: Exception) -> str:
    """Not the error's text, which may quote the program's data."""
    missing = error.name if isinstance(error, AttributeError | ImportError) else None
    return f"it has no {missing}" if missing else type(error).__name__


def misfit(module: str, error: Exception) -> str:
    library = "google.genai" if module.startswith("google.") else module.partition(".")[0]
    return (
        f"This version of {library} cannot be hooked ({cause_of(error)}), so a replay could not hold its "
        "calls back. Upgrade Backtrail, or install the version that `backtrail doctor` lists as tested."
    )


def mark_run(recorder: Recorder, reason: str, *, stop: bool = True) -> None:
    warn_once(reason)
    marks = (director for director in recorder.directors if isinstance(director, _Marked))
    if (mark := next((mark for mark in marks if mark.reason == reason), None)) is None:
        recorder.directors.insert(0, mark := _Marked(reason))
        recorder.note("capture.unfit", {"reason": recorder.content.redactor.text(reason)})
    if stop and recorder.offline:
        mark.stop()


def mark_every_run(reason: str) -> None:
    """Mark the runs that are open in this process, and those still to come."""
    warn_once(reason)
    if process.active:
        process.active.on_run.append(partial(mark_run, reason=reason))
    for scope in (context.enclosing_scope(), process.active and process.active.started_root):
        if scope:
            mark_run(scope.recorder, reason)


def note_websocket(scope: Scope, path: str) -> None:
    """Inside a step a connection is held back with the step, and one to no model is like a database's."""
    if scope.within is None and re.search(_MODEL_SOCKETS, path):
        reason = (
            "A model was called over a WebSocket, which cannot be recorded or held back. "
            "Call it over HTTP, or put @backtrail.llm on the function that holds the conversation."
        )
        mark_run(scope.recorder, reason)

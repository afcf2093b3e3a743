"""Carries Backtrail's scope, and no other context, into threads."""

from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.patching import Function, patch
from backtrail.record.context import scope_var, using


def carrying_scope(function: Function) -> Function:
    """`function`, made to run in the scope that is current now."""
    scope = scope_var.get()

    def run(*args: Any, **kwargs: Any) -> Any:
        with using(scope):
            return function(*args, **kwargs)

    return run


def _run_once(thread: Any, run: Function) -> Any:
    # While it is an attribute of the thread, it keeps the thread and its run alive.
    vars(thread).pop("run", None)
    return run()


def install(threading: ModuleType) -> None:
    @patch(threading.Thread, "start")
    def _(start: Function) -> Function:
        def start_in_scope(thread: Any) -> Any:
            if scope_var.get() is not None:
                thread.run = partial(_run_once, thread, carrying_scope(thread.run))
            return start(thread)

        return start_in_scope

"""Carries Backtrail's scope into `multiprocessing` children and process pools, forked or spawned."""

import sys
from types import ModuleType
from typing import Any

from backtrail.capture.patching import Function, patch
from backtrail.capture.threads import carrying_scope
from backtrail.record import process, randomness
from backtrail.record.context import Scope, enclosing_scope, using
from backtrail.record.recorder import open_recorder
from backtrail.settings import Settings


class _Carried:
    """A function that can be pickled, and runs in the scope that it was sent from."""

    def __init__(self, function: Function, *, is_main: bool = False) -> None:
        scope = enclosing_scope()
        self._function = function
        self._is_main = is_main
        self._settings = scope.recorder.settings if scope else process.active and process.active.settings
        self._place = scope and (
            scope.recorder.address,
            scope.span_id,
            scope.within,
            scope.dispatcher,
            scope.path,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        here = _recording_process(self._settings) if self._settings else None
        if here and self._is_main and self._settings and here.settings != self._settings:
            # Under `backtrail run` it is recording already, but without what its parent gave to `init()`.
            here.configure(self._settings)
        scope = opened = None
        if here and self._place:
            address, span_id, within, dispatcher, path = self._place
            recorder = open_recorder(address.run_id) or (opened := here.add_to(address))
            scope = Scope(recorder, span_id, within, dispatcher, path=path)
        if self._is_main and here and (run := scope or (here.joined and here.root_scope())):
            randomness.begin_process(run.recorder, sys.modules["multiprocessing"].current_process().name)
        try:
            with using(scope):
                return self._function(*args, **kwargs)
        finally:
            if opened:
                opened.close()
            if self._is_main and here:
                # These children leave by `os._exit`, which runs no exit handler.
                here.finish()


def _recording_process(settings: Settings) -> process.Process:
    """A spawned child never reaches an `init()` under its parent's `__main__` guard."""
    if process.active is None:
        from backtrail.capture import install_hooks

        process.Process(settings, {}).activate()
        install_hooks()
    assert process.active is not None
    return process.active


def _is_recording() -> bool:
    return process.active is not None or enclosing_scope() is not None


def install(module: ModuleType) -> None:
    match module.__name__:
        case "multiprocessing.process":
            patch(module.BaseProcess, "start")(_starting_in_scope)
        case "multiprocessing.pool":
            for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
                patch(module.Pool, method)(_sending_in_scope)
        case "concurrent.futures.process":
            patch(module.ProcessPoolExecutor, "submit")(_sending_in_scope)


def _starting_in_scope(start: Function) -> Function:
    def start_in_scope(child: Any) -> Any:
        if _is_recording():
            child.run = _Carried(child.run, is_main=True)
        try:
            return start(child)
        finally:
            vars(child).pop("run", None)

    return start_in_scope


def _has_threads(pool: Any) -> bool:
    return isinstance(pool, getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", ()))


def _sending_in_scope(send: Function) -> Function:
    def send_in_scope(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        carried = carrying_scope if _has_threads(pool) else _Carried
        if _is_recording() and args:
            args = (carried(args[0]), *args[1:])
        elif _is_recording() and "func" in kwargs:
            kwargs["func"] = carried(kwargs["func"])
        return send(pool, *args, **kwargs)

    return send_in_scope

"""Tools with no decorator and no hooked framework. They never pass the seam, and are known only by name."""

import gc
import sys
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from backtrail.jsontext import dumps, loads
from backtrail.record.callsite import is_users
from backtrail.replay.isolation.effects import stack
from backtrail.replay.plan import is_named
from backtrail.replay.tape import Tape
from backtrail.replay.text_tools import TextRequests, letters, mentions

_MAX_ENTRIES = 1000
"""A dict with more is data, and no table of tools."""
_MAX_SEARCHED = 20_000


class BareTools:
    def __init__(self, tape: Tape, live_tools: tuple[str, ...]) -> None:
        self._live_tools = live_tools
        self._harmless = set(map(letters, tape.held_tools))
        self._inferred = set(map(letters, tape.inferred_tools))
        self._let_run = {letters(name) for name in tape.inferred_tools if is_named(name, live_tools)}
        self._unchecked = {letters(name): letters(function) for name, function in tape.decorated.items()}
        self._stripped: set[str] = set()
        self._no_tools: set[tuple[str, bool]] = set()

    def one_is_running(self) -> bool:
        """Whether this code is inside one that the user let run."""
        running = (letters(frame.f_code.co_name) for frame in stack())
        return bool(self._let_run) and not self._let_run.isdisjoint(running)

    def is_bare(self, name: str) -> bool:
        """Whether a tool that a model asks for would really run, with nothing to hold it back."""
        if self.lost_decorator(name):
            return True
        if letters(name) not in self._harmless and letters(name) not in self._let_run:
            self._harmless |= _decorated()
        return letters(name) not in self._harmless

    def lost_decorator(self, name: str) -> bool:
        """Whether a tool that was recorded as a step is a plain function now."""
        if function := self._unchecked.pop(letters(name), None):
            plain = {letters(found.__name__) for names in _own_functions() for found in names.values()}
            if function in plain and function not in _decorated():
                self._stripped.add(letters(name))
        return letters(name) in self._stripped

    def among(self, requests: TextRequests, prompt: bytes) -> list[str]:
        """The names in a reply's text that the prompt offered, and that the program has a function for."""
        asked = [(name, True) for name in requests.calls] + [(name, False) for name in requests.headings]
        if not (asked := [pair for pair in asked if pair not in self._no_tools]):
            return []
        offer = dumps(loads(prompt)).decode().lower()
        if not (asked := [(name, is_call) for name, is_call in asked if mentions(offer, name.lower())]):
            return []
        functions, tabled = _own_functions()
        tools = []
        for name, is_call in asked:
            function = tabled.get(letters(name)) or (functions.get(letters(name)) if is_call else None)
            if (function or letters(name) in self._inferred) and self.is_bare(name):
                tools.append(name)
                if function and is_named(name, self._live_tools):
                    self._let_run.add(letters(function.__name__))
            else:
                self._no_tools.add((name, is_call))
        return tools

    def let_run(self, name: str) -> bool:
        """Whether the user allowed it. If so, it may connect from now on."""
        if allowed := is_named(name, self._live_tools):
            self._let_run.add(letters(name))
        return allowed


def _decorated() -> set[str]:
    functions = (found for found in gc.get_objects() if type(found) is FunctionType)
    marks = ((function, getattr(function, "__backtrail_step__", None)) for function in functions)
    return {letters(name) for function, mark in marks if mark for name in (mark.name, function.__name__)}


def _own_functions() -> tuple[dict[str, Any], dict[str, Any]]:
    """The plain functions that the calling code can reach: by their names, and by their keys in dicts.

    Those that are running now are the agent itself.
    """
    frames = [frame for frame in stack() if is_users(frame.f_code.co_filename)]
    running = {frame.f_code for frame in frames}
    pending = [(names, False) for frame in frames for names in (frame.f_globals, dict(frame.f_locals))]
    functions: dict[str, Any] = {}
    tabled: dict[str, Any] = {}
    seen: set[int] = set()
    for names, is_table in pending:
        if id(names) in seen or len(seen) > _MAX_SEARCHED or len(names) > _MAX_ENTRIES:
            continue
        seen.add(id(names))
        for key, value in list(names.items()):
            if type(key) is not str or key.startswith("__"):
                continue
            function = _unbound(value)
            if type(function) is FunctionType and is_users(function.__code__.co_filename):
                pending.append((function.__globals__, False))
                if function.__code__ not in running and "__backtrail_step__" not in vars(function):
                    (tabled if is_table else functions)[letters(key)] = function
            elif is_table and type(function) is BuiltinFunctionType:
                tabled[letters(key)] = function
            else:
                pending += _namespaces(value)
    return functions, tabled


def _unbound(value: Any) -> Any:
    if type(value) is partial:
        return _unbound(value.func)
    return value.__func__ if type(value) in (MethodType, staticmethod, classmethod) else value


def _namespaces(value: Any) -> Iterator[tuple[Any, bool]]:
    """Only types are asked, so that none of the program's properties runs."""
    kind = type(value)
    if kind is dict:
        yield value, True
    elif kind is ModuleType:
        if _is_own(value):
            yield vars(value), False
    elif _is_own(sys.modules.get((cls := value if issubclass(kind, type) else kind).__module__)):
        yield vars(cls), False
        if cls is kind and kind.__dictoffset__:
            yield object.__getattribute__(value, "__dict__"), False


def _is_own(module: ModuleType | None) -> bool:
    file = type(module) is ModuleType and vars(module).get("__file__")
    return isinstance(file, str) and is_users(file)

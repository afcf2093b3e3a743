"""The line of the user's own code that led to a call, or that defines what a library called."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backtrail.redact.redactor import Redactor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_EXAMPLES = os.path.join(_PACKAGE, "examples")
_LIBRARIES = (_PACKAGE, os.path.dirname(os.__file__) + os.sep, "<frozen")
_NOWHERE: dict[str, str] = {}
_MAX_WRAPPERS = 20
_MAX_DECORATOR_LINES = 50


def call_site(redactor: "Redactor", function: FunctionType | None = None) -> dict[str, str]:
    """The labels `code` and `source`, or none in a thread or task that a library started.

    If a library called the user's `function`, they give its `def`: the nearest line of the user's would
    be the one that started the whole agent.
    """
    # The seam and its caller are ours, and each frame that is looked at has to be built.
    frame: FrameType | None = sys._getframe(4)
    while frame is not None:
        if is_users(filename := frame.f_code.co_filename):
            return _describe(filename, frame.f_lineno, redactor.label)
        if function and not filename.startswith(_PACKAGE) and is_users(function.__code__.co_filename):
            code = function.__code__
            line = _def_line(code.co_filename, code.co_firstlineno, code.co_name)
            return _describe(code.co_filename, line, redactor.label)
        frame = frame.f_back
    return _NOWHERE


def innermost(function: object) -> FunctionType | None:
    """The plain function at the heart of a callable, under its decorators, partials and bindings."""
    for _ in range(_MAX_WRAPPERS):
        if isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, partial):
            function = function.func
        elif (wrapped := getattr(function, "__dict__", _NOWHERE).get("__wrapped__")) is not None:
            function = wrapped
        elif isinstance(function, FunctionType):
            return function
        elif callable(function) and isinstance(type(function).__call__, FunctionType):
            function = type(function).__call__
        else:
            break
    return None


@lru_cache(maxsize=4096)
def _describe(filename: str, line: int, redact: Callable[[str], str]) -> dict[str, str]:
    import linecache

    is_example = os.path.dirname(filename) == _EXAMPLES
    root = os.path.dirname(os.path.dirname(_EXAMPLES)) if is_example else working_folder()
    source = redact(linecache.getline(filename, line).strip())
    return {"code": redact(f"{filename.removeprefix(f'{root}{os.sep}')}:{line}"), "source": source[:200]}


@lru_cache(maxsize=4096)
def _def_line(filename: str, first: int, name: str) -> int:
    """A function's first line is that of its first decorator."""
    import linecache

    lines = range(first, first + _MAX_DECORATOR_LINES)
    return next((n for n in lines if f"def {name}" in linecache.getline(filename, n)), first)


def working_folder() -> str | None:
    """`None` once the folder has been deleted."""
    with suppress(OSError):
        return os.getcwd()
    return None


@lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    installed = filename.startswith(_LIBRARIES) or "site-packages" in filename or "dist-packages" in filename
    return not installed or os.path.dirname(filename) == _EXAMPLES

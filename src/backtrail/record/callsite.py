"""The line of the user's own code that led to a call."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backtrail.redact import Redactor

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_EXAMPLES = os.path.join(_PACKAGE, "examples")
_LIBRARIES = (_PACKAGE, os.path.dirname(os.__file__) + os.sep, "<frozen")
_NOWHERE: dict[str, str] = {}


def call_site(redactor: "Redactor") -> dict[str, str]:
    """The labels `code` and `source`, or none in a thread or task that a library started."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if is_users(filename := frame.f_code.co_filename):
            return describe_site(filename, frame.f_lineno, redactor)
        frame = frame.f_back
    return _NOWHERE


@lru_cache(maxsize=4096)
def describe_site(filename: str, line: int, redactor: "Redactor") -> dict[str, str]:
    import linecache

    is_example = os.path.dirname(filename) == _EXAMPLES
    root = os.path.dirname(os.path.dirname(_EXAMPLES)) if is_example else working_folder()
    source = redactor.text(linecache.getline(filename, line).strip())
    return {
        "code": redactor.text(f"{filename.removeprefix(f'{root}{os.sep}')}:{line}"),
        "source": source[:200],
    }


def working_folder() -> str | None:
    """`None` once the folder has been deleted."""
    with suppress(OSError):
        return os.getcwd()
    return None


@lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    installed = filename.startswith(_LIBRARIES) or "site-packages" in filename or "dist-packages" in filename
    return not installed or os.path.dirname(filename) == _EXAMPLES

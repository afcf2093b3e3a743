"""Imports a function that the user named."""

import os
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from backtrail.errors import BacktrailError


def load_function(name: str) -> Callable[..., Any]:
    """The function `MODULE:FUNCTION`, which may be in the working folder."""
    module, colon, function = name.partition(":")
    if not (module and colon and function):
        raise BacktrailError(f"{name} is not of the form MODULE:FUNCTION.")
    # The `backtrail` script, unlike `python`, does not put the project's folder on the path.
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found: Callable[..., Any] = resolve_name(f"{module.removesuffix('.py')}:{function}")
    except Exception as error:
        raise BacktrailError(f"Cannot import {name}: {type(error).__name__}: {error}") from None
    if not callable(found):
        raise BacktrailError(f"{name} is not a function.")
    return found

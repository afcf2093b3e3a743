"""Replaces a library's function with a wrapper around it."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def patch(owner: Any, name: str) -> Callable[[Callable[[Function], Function]], None]:
    """Decorates a factory that takes the original and returns its replacement.

    Raises `AttributeError` if the library no longer has `name`, which the registry reports.
    """

    def apply(make_wrapper: Callable[[Function], Function]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.update_wrapper(make_wrapper(original), original))

    return apply

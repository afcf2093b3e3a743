"""A call's arguments by name, whether they were passed by position or by keyword."""

import inspect
from collections.abc import Callable
from typing import Any

from backtrail import values

_Kind = inspect.Parameter


class Parameters:
    """Worked out once per function: `Signature.bind` on every call would double the cost of recording."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        self._positional = [
            p.name for p in parameters if p.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        ]
        self._rest = next((p.name for p in parameters if p.kind is _Kind.VAR_POSITIONAL), "args")
        self._receiver = next((name for name in self._positional[:1] if name in ("self", "cls")), None)

    def dump(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        named = dict(zip(self._positional, args))  # noqa: B905 - either may be the longer
        if len(args) > len(named):
            named[self._rest] = list(args[len(named) :])
        if kwargs:
            named.update(kwargs)
        if self._receiver in named:
            named[self._receiver] = values.opaque(named[self._receiver])
        return values.dump(named)

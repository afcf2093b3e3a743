"""Tools with no decorator and no hooked framework. They never pass the seam, and are known only by name."""

import gc
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from types import FunctionType

from backtrail.replay.isolation import calling_functions
from backtrail.replay.tape import Tape


class BareTools:
    def __init__(self, tape: Tape, live_tools: tuple[str, ...]) -> None:
        self._live_tools = live_tools
        self._harmless = set(map(_letters, tape.held_tools))
        self._let_run = {_letters(name) for name in tape.inferred_tools if self._is_allowed(name)}

    def one_is_running(self) -> bool:
        """Whether this code is inside one that the user let run."""
        return bool(self._let_run) and not self._let_run.isdisjoint(map(_letters, calling_functions()))

    def unguarded(self, names: Iterable[str]) -> list[str]:
        """Of the tools that a model may ask for, those that would run for real without being allowed to."""
        bare = [name for name in names if _letters(name) not in self._harmless]
        bare = [name for name in bare if _letters(name) not in self._decorated]
        self._let_run |= {_letters(name) for name in bare if self._is_allowed(name)}
        return [name for name in bare if not self._is_allowed(name)]

    @cached_property
    def _decorated(self) -> set[str]:
        functions = (found for found in gc.get_objects() if type(found) is FunctionType)
        marks = ((function, getattr(function, "__backtrail_step__", None)) for function in functions)
        return {_letters(name) for function, mark in marks if mark for name in (mark.name, function.__name__)}

    def _is_allowed(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._live_tools)


def _letters(name: str) -> str:
    """The model may know the function `get_route` as `getRoute`."""
    return re.sub(r"[\W_]", "", name).lower()

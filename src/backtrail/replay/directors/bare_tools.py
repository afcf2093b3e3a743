"""Tools with no decorator and no hooked framework. They never pass the seam, and are known only by name."""

import gc
import re
from functools import cached_property
from types import FunctionType

from backtrail.replay.isolation import calling_functions
from backtrail.replay.plan import is_named
from backtrail.replay.tape import Tape


class BareTools:
    def __init__(self, tape: Tape, live_tools: tuple[str, ...]) -> None:
        self._live_tools = live_tools
        self._harmless = set(map(_letters, tape.held_tools))
        self._let_run = {_letters(name) for name in tape.inferred_tools if is_named(name, live_tools)}

    def one_is_running(self) -> bool:
        """Whether this code is inside one that the user let run."""
        return bool(self._let_run) and not self._let_run.isdisjoint(map(_letters, calling_functions()))

    def is_bare(self, name: str) -> bool:
        """Whether a tool that a model asks for would really run, with nothing to hold it back."""
        return _letters(name) not in self._harmless and _letters(name) not in self._decorated

    def let_run(self, name: str) -> bool:
        """Whether the user allowed it. If so, it may connect from now on."""
        if allowed := is_named(name, self._live_tools):
            self._let_run.add(_letters(name))
        return allowed

    @cached_property
    def _decorated(self) -> set[str]:
        functions = (found for found in gc.get_objects() if type(found) is FunctionType)
        marks = ((function, getattr(function, "__backtrail_step__", None)) for function in functions)
        return {_letters(name) for function, mark in marks if mark for name in (mark.name, function.__name__)}


def _letters(name: str) -> str:
    """The model may know the function `get_route` as `getRoute`."""
    return re.sub(r"[\W_]", "", name).lower()

"""The agent under evaluation: how it is found, and how a case's input becomes its arguments."""

import copy
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import date
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from backtrail.errors import BacktrailError
from backtrail.evals.cases import Case
from backtrail.jsontext import as_text
from backtrail.loading import load_function
from backtrail.record.agent_spans import as_agent
from backtrail.record.drivers import Args, Kwargs
from backtrail.record.wrapping import calls

_CONVERTED = (str, int, float, date, Enum, msgspec.Struct)


class Subject:
    def __init__(self, name: str) -> None:
        """`name` is `MODULE:FUNCTION` or `FILE.py:FUNCTION`. The function may also be an `Agent`."""
        module, _, path = name.rpartition(":")
        if not (module and path):
            raise BacktrailError(f"{name} is not of the form MODULE:FUNCTION, as in agent:answer.")
        if module.endswith(".py"):
            sys.path.insert(0, os.path.dirname(os.path.abspath(module)))
            module = Path(module).stem
        function, path = _load(module, path)
        self.function = as_agent(function)
        self.is_async = calls(inspect.iscoroutinefunction, function) or calls(
            inspect.isasyncgenfunction, function
        )
        self._name = path.removesuffix(".run")
        entry = {"module": module, "function": path, "file": getattr(sys.modules[module], "__file__", None)}
        self.labels: dict[str, Any] = {"name": self._name, "entry": entry, "cwd": os.getcwd()}
        """What a trial's run needs to be replayed."""
        self._signature = inspect.signature(function)
        self._classes = _declared_classes(function)
        self._fits: dict[tuple[str, ...] | None, bool] = {}

    def arguments(self, case: Case) -> tuple[Args, Kwargs]:
        """An object whose keys are the function's parameters is spread over them. Anything else is one.

        Each is new, so an agent that appends to its messages does not change what the next trial is given.
        """
        given = case.input if isinstance(case.input, str) else copy.deepcopy(case.input)
        if isinstance(given, dict) and self._takes(tuple(given)):
            return (), {name: self._as_declared(name, value, case) for name, value in given.items()}
        if self._takes(None):
            return (self._as_declared(next(iter(self._signature.parameters)), given, case),), {}
        raise BacktrailError(
            f"{case.place}: the input does not fit {self._name}({', '.join(self._signature.parameters)}). "
            "Make it a JSON object with a key for each parameter."
        )

    def _takes(self, names: tuple[str, ...] | None) -> bool:
        if names not in self._fits:
            try:
                self._signature.bind(*[None] * (names is None), **dict.fromkeys(names or ()))
                self._fits[names] = True
            except TypeError:
                self._fits[names] = False
        return self._fits[names]

    def _as_declared(self, name: str, value: Any, case: Case) -> Any:
        """A cell is text, and twice "21" is "2121"."""
        if value is None or (cls := self._classes.get(name)) is None or isinstance(value, cls):
            return value
        if cls is str:
            return as_text(value)
        try:
            if hasattr(cls, "model_validate"):
                return cls.model_validate(value)
            return msgspec.convert(value, cls, strict=False)
        except (ValueError, TypeError, NameError):
            # The library's message may quote the value, which is not redacted.
            raise BacktrailError(
                f"{case.place}: the input is no {cls.__name__}, which {self._name} takes as `{name}`."
            ) from None


def _declared_classes(function: Callable[..., Any]) -> dict[str, type[Any]]:
    """The parameters whose type a file of cases cannot spell, or may spell as another."""
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except Exception:
        return {}
    classes = {}
    for name, parameter in parameters.items():
        hint = parameter.annotation
        choices = set(get_args(hint)) - {NoneType} if get_origin(hint) in (Union, UnionType) else [hint]
        match list(choices):
            case [type() as cls] if (
                issubclass(cls, _CONVERTED) or is_dataclass(cls) or hasattr(cls, "model_validate")
            ):
                classes[name] = cls
    return classes


def answer_in(result: Any) -> Any:
    """An `Agent` returns its answer with its run."""
    return result.answer if type(result).__module__ == "backtrail.api.agent_calls" else result


def streamed(items: list[Any]) -> Any:
    """An agent that yields text has streamed one answer."""
    return "".join(items) if all(isinstance(item, str) for item in items) else items


def _load(module: str, path: str) -> tuple[Callable[..., Any], str]:
    try:
        return load_function(f"{module}:{path}"), path
    except SystemExit:
        raise BacktrailError(
            f'Importing {module} ended the program. Put what it runs under `if __name__ == "__main__":`.'
        ) from None
    except BacktrailError:
        if not hasattr(getattr(sys.modules.get(module), path, None), "run"):
            raise
        return load_function(f"{module}:{path}.run"), f"{path}.run"

"""The agent under evaluation: how it is found, and how a case's input becomes its arguments."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from backtrail.errors import BacktrailError
from backtrail.evals.cases import Case
from backtrail.loading import load_function
from backtrail.record.agent_spans import as_agent
from backtrail.record.drivers import Args, Kwargs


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
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._name = path.removesuffix(".run")
        entry = {"module": module, "function": path, "file": getattr(sys.modules[module], "__file__", None)}
        self.labels: dict[str, Any] = {"name": self._name, "entry": entry, "cwd": os.getcwd()}
        """What a trial's run needs to be replayed."""
        self._signature = inspect.signature(function)
        self._fits: dict[tuple[str, ...] | None, bool] = {}

    def arguments(self, case: Case) -> tuple[Args, Kwargs]:
        """An object whose keys are the function's parameters is spread over them. Anything else is one."""
        if isinstance(case.input, dict) and self._takes(tuple(case.input)):
            return (), case.input
        if self._takes(None):
            return (case.input,), {}
        raise BacktrailError(
            f"{case.place}: the input does not fit {self._name}({', '.join(self._signature.parameters)}). "
            "Make it an object with a key for each parameter."
        )

    def _takes(self, names: tuple[str, ...] | None) -> bool:
        if names not in self._fits:
            try:
                self._signature.bind(*[None] * (names is None), **dict.fromkeys(names or ()))
                self._fits[names] = True
            except TypeError:
                self._fits[names] = False
        return self._fits[names]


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

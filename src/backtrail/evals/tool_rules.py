"""Rules on which tools a run calls. Each gives what is wrong, or `None`. A name may be a glob."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from backtrail.model.run import Run, Step


class Breach(NamedTuple):
    reason: str
    step: int | None = None


def calls_of(run: Run, name: str) -> list[Step]:
    return [step for step in run.tool_steps if _is_named(step, name)]


def missing_tool(run: Run, names: Iterable[str]) -> Breach | None:
    missing = [name for name in names if not calls_of(run, name)]
    return Breach(f"It never called {' or '.join(missing)}. {tools_called(run)}") if missing else None


def forbidden_tool(run: Run, names: Iterable[str]) -> Breach | None:
    step = min((step for name in names for step in calls_of(run, name)), key=lambda s: s.number, default=None)
    return (
        Breach(f"It called {step.name} at step {step.number}, which it must not.", step.number)
        if step
        else None
    )


def out_of_order(run: Run, names: Sequence[str]) -> Breach | None:
    """Other calls may come before, between and after."""
    remaining = iter(run.tool_steps)
    for index, name in enumerate(names):
        if not any(_is_named(step, name) for step in remaining):
            after = f" after {names[index - 1]}" if index else ""
            early = next((step.number for step in calls_of(run, name)), None)
            return Breach(f"It did not call {name}{after}. {tools_called(run)}", early)
    return None


def tools_called(run: Run) -> str:
    names = [step.name for step in run.tool_steps]
    return f"It called {', '.join(names[:20])}{', …' * (len(names) > 20)}." if names else "It called no tool."


def _is_named(step: Step, name: str) -> bool:
    return step.name == name or fnmatchcase(step.name, name)

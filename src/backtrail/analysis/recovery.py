"""Whether the agent got past its errors, which matters more than whether it met any."""

import re
from collections.abc import Mapping

from backtrail.analysis.results import failure_of
from backtrail.model.run import Run, Step


def unrecovered_steps(run: Run, failures: Mapping[int, str] | None = None) -> list[Step]:
    """The failed steps, in order, after which nothing of the same purpose succeeded.

    `failures` saves working `failure_of` out again: it holds the failed steps' numbers.
    """
    succeeded: set[str] = set()
    unrecovered = []
    for step in reversed(run.steps):
        if failure_of(step) if failures is None else step.number in failures:
            if _purpose(step) not in succeeded:
                unrecovered.append(step)
        elif step.status == "ok":
            succeeded.add(_purpose(step))
    return unrecovered[::-1]


def _purpose(step: Step) -> str:
    """Any model can stand in for another, and `find_user_by_name` for `find_user_by_email`."""
    return "" if step.kind == "llm" else re.split(r"_by_|(?<=[a-z])By(?=[A-Z])", step.name)[0]

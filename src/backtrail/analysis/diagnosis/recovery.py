"""Whether the agent got past its errors, which matters more than whether it met any."""

import re
from collections import defaultdict
from collections.abc import Mapping

from backtrail.analysis.diagnosis.actions import target_of
from backtrail.analysis.diagnosis.remedies import cause_of
from backtrail.analysis.results import failure_of
from backtrail.model.run import Run, Step


def unrecovered_steps(run: Run, failures: Mapping[int, str] | None = None) -> list[Step]:
    """The failed steps, in order, after which nothing of the same purpose succeeded.

    `failures` holds `failure_of` for each failed step, by number, where the caller has that already.
    """
    succeeded: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
    unrecovered = []
    for step in reversed(run.steps):
        targets = succeeded[_purpose(step)]
        if failure := failure_of(step) if failures is None else failures.get(step.number):
            is_elsewhere = list(targets) == [step.name] and target_of(step) not in targets[step.name]
            if not targets or (is_elsewhere and _needs_same_target(step, failure)):
                unrecovered.append(step)
        elif step.status == "ok":
            targets[step.name].add(target_of(step))
    return unrecovered[::-1]


def _purpose(step: Step) -> str:
    """Any model can stand in for another, and `find_user_by_name` for `find_user_by_email`."""
    if step.kind == "llm":
        return ""
    # What `edit_file` could not do, `write_file` can.
    name = re.sub(r"(?i)^(?:edit|patch|overwrite|write)", "write", step.name)
    return re.split(r"_by_|(?<=[a-z])By(?=[A-Z])", name)[0]


def _needs_same_target(step: Step, failure: str) -> bool:
    """If the service was at fault and not the arguments, an answer about something else fills no gap.

    A query in words is different: another wording may ask the same.
    """
    is_transient = cause_of(failure) in ("timeout", "outage", "rate_limit")
    return step.kind == "tool" and is_transient and " " not in (target_of(step) or "")

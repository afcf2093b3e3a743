"""Whether the agent got past its errors, which matters more than whether it met any."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from functools import lru_cache

from backtrail.analysis.diagnosis.actions import is_shell, target_of
from backtrail.analysis.diagnosis.remedies import cause_of
from backtrail.analysis.results import failed_tests, failure_of
from backtrail.jsontext import as_text
from backtrail.model.run import Run, Step

_NEXT_COMMANDS = 20
_SHORTEST_TARGET = 4
_TESTS_PASSED = re.compile(r"\bpass(ed|ing)\b|\bOK\b|\bPASS")


def unrecovered_steps(run: Run, failures: Mapping[int, str] | None = None) -> list[Step]:
    """The failed steps, in order, after which nothing of the same purpose succeeded.

    `failures` holds `failure_of` for each failed step, by number, where the caller has that already.
    """
    later, unrecovered = _Successes(), []
    for step in reversed(run.steps):
        if failure := failure_of(step) if failures is None else failures.get(step.number):
            if not later.make_up_for(step, failure):
                unrecovered.append(step)
        elif step.status == "ok":
            later.add(step)
    return unrecovered[::-1]


class _Successes:
    """What succeeded after some point in a run, which is read backwards."""

    def __init__(self) -> None:
        self._targets: dict[str, dict[str, set[str | None]]] = defaultdict(lambda: defaultdict(set))
        self._commands: deque[str] = deque(maxlen=_NEXT_COMMANDS)
        self._tests_passed = False

    def add(self, step: Step) -> None:
        self._targets[purpose_of(step.kind, step.name)][step.name].add(target_of(step))
        if step.kind == "tool" and is_shell(step.name):
            self._commands.append(as_text(step.input))
            self._tests_passed |= bool(_TESTS_PASSED.search(as_text(step.output)[-400:]))

    def make_up_for(self, step: Step, failure: str) -> bool:
        tools, target = self._targets[purpose_of(step.kind, step.name)], target_of(step)
        if step.kind == "llm" or target in tools.get(step.name, ()):
            return bool(tools)
        if is_shell(step.name) and failed_tests(step):
            return self._tests_passed
        if target and len(target) >= _SHORTEST_TARGET and any(target in ran for ran in self._commands):
            return True
        # If the service was at fault and not the arguments, an answer about something else fills no gap.
        # A query in words is different: another wording may ask the same.
        is_transient = cause_of(failure) in ("timeout", "outage", "rate_limit") and " " not in (target or "")
        return bool(tools.keys() - {step.name} if is_transient else tools)


@lru_cache(maxsize=1024)
def purpose_of(kind: str, name: str) -> str:
    """Any model can stand in for another, `write_file` for `edit_file`, `find_by_name` for `find_by_id`."""
    if kind == "llm":
        return ""
    name = re.sub(r"(?i)^(?:edit|patch|overwrite|write)", "write", name)
    return re.split(r"_by_|(?<=[a-z])By(?=[A-Z])", name)[0]

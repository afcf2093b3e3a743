"""What is new in a run that is still being recorded."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from backtrail.analysis.transcript import Entry, transcript
from backtrail.analysis.waterfall import Row, waterfall
from backtrail.model.events import Event
from backtrail.model.run import Run, Step

T = TypeVar("T")


class News:
    """Each method is given the run as it stands, and returns what it has not returned before."""

    def __init__(self) -> None:
        self._told: Counter[Hashable] = Counter()

    def events(self, run: Run) -> list[Event]:
        return self._untold(run.events, lambda event: (event.ts, event.span_id, event.type))

    def entries(self, run: Run) -> list[Entry]:
        """A tool's result is told once, though the program may reword it for the model later."""
        return self._untold(
            transcript(run),
            lambda entry: (entry.label, entry.step if entry.label == "result" else entry.text),
        )

    def steps(self, run: Run) -> list[Step]:
        """A step is told again if a retry or a fallback changes how it ended."""
        ended = (step for step in run.steps if step.status != "running" or run.status != "running")
        settled = (step for step in ended if not _is_awaited(run, step))
        return self._untold(settled, lambda step: (step.id, step.status, len(step.attempts)))

    def rows(self, run: Run) -> list[Row]:
        """A row is told when it begins, and again when it ends."""
        awaited = {step.id for step in run.steps if _is_awaited(run, step)}
        rows = (row for row in waterfall(run) if row.id not in awaited)
        return self._untold(rows, lambda row: (row.label if row.kind == "note" else row.id, row.status))

    def _untold(self, items: Iterable[T], key: Callable[[T], Hashable]) -> list[T]:
        seen: Counter[Hashable] = Counter()
        fresh = []
        for item in items:
            seen[name := key(item)] += 1
            if seen[name] > self._told[name]:
                self._told[name] += 1
                fresh.append(item)
        return fresh


def _is_awaited(run: Run, step: Step) -> bool:
    """A call that the model has asked for, and that the program may yet make."""
    return run.status == "running" and step.inferred and step.status == "cancelled"

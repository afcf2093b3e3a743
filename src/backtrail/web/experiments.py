"""What has been tried on a run: its forks, its latest bisect and its latest chaos table."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from backtrail.jsontext import canonical
from backtrail.model.run import Run
from backtrail.store.base import RunQuery, RunSummary, summarize
from backtrail.workspace import RunNotFoundError, Workspace

if TYPE_CHECKING:
    from backtrail.replay.bisecting import BisectReport
    from backtrail.replay.chaos import ChaosReport
    from backtrail.web.opened import OpenedRun

MAX_FORKS = 500

Report = TypeVar("Report")


class Change(msgspec.Struct):
    """A fork's point, and what it changed there."""

    at: int | None = None
    edit: dict[str, Any] = {}


class Result(msgspec.Struct):
    """How a fork did against `--expect` or `--check`."""

    grade: str
    expected: str | None = None


@dataclass
class Relative:
    run: RunSummary
    result: Result | None = None
    branches: list[tuple[Change, list["Relative"]]] = field(default_factory=list)
    """The run's forks. Samples of one change stand together."""


def family_of(workspace: Workspace, opened: "OpenedRun") -> Relative:
    """The tree of forks that a run belongs to, from its oldest ancestor that is still stored."""
    root, seen = opened.run, {opened.run.id}
    while root.parent_run_id and root.origin == "fork" and root.parent_run_id not in seen:
        seen.add(root.parent_run_id)
        try:
            root = workspace.get(root.parent_run_id)
        except RunNotFoundError:
            break
    diagnosis = opened.diagnosis if root is opened.run else workspace.diagnose(root)
    relatives, placed = [Relative(summarize(root, diagnosis))], {root.id}
    # The list grows as it is walked, breadth first.
    for parent in relatives:
        query = RunQuery(origin="fork", parent_run_id=parent.run.id, limit=MAX_FORKS)
        branches: dict[bytes, tuple[Change, list[Relative]]] = {}
        for fork in reversed(workspace.summaries(query)):
            if fork.id not in placed and len(placed) <= MAX_FORKS:
                placed.add(fork.id)
                labels = {event.type: event.attrs for event in reversed(workspace.events(fork.id))}
                relatives.append(Relative(fork, _as(Result, labels.get("fork.result"))))
                change = change_of(labels.get("run.start", {})) or Change()
                branches.setdefault(canonical(change), (change, []))[1].append(relatives[-1])
        parent.branches = sorted(branches.values(), key=lambda branch: branch[0].at or 0)
    return relatives[0]


def change_of(labels: dict[str, Any]) -> Change | None:
    return _as(Change, labels.get("fork"))


def bisect_of(run: Run) -> "BisectReport | None":
    if (body := _latest(run, "bisect.result")) is None:
        return None
    from backtrail.replay.bisecting import BisectReport

    return _as(BisectReport, body)


def chaos_of(run: Run) -> "ChaosReport | None":
    if (body := _latest(run, "chaos.result")) is None:
        return None
    from backtrail.replay.chaos import ChaosReport

    return _as(ChaosReport, body)


def _latest(run: Run, event_type: str) -> Any:
    return next((note.read_body() for note in reversed(run.notes) if note.type == event_type), None)


def _as(shape: type[Report], value: Any) -> Report | None:
    """An imported run can hold anything under these names."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None

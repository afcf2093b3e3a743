"""`load` and `runs`."""

import os
from typing import Any

from backtrail.model.run import Run
from backtrail.record import process
from backtrail.settings import load_settings
from backtrail.store.base import RunQuery, RunSummary
from backtrail.workspace import Workspace


def load(ref: str | os.PathLike[str] = "last") -> Run:
    """The run that `ref` names: an id prefix, `last`, `last~1` or a file."""
    with _workspace() as workspace:
        return workspace.load(os.fspath(ref))


def runs(**filters: Any) -> list[RunSummary]:
    """Summaries, newest first. Filters: `name`, `status`, `tags`, `session_id`, `since`, `limit` and more."""
    with _workspace() as workspace:
        return workspace.summaries(RunQuery(**filters))


def _workspace() -> Workspace:
    return Workspace(process.active.settings if process.active else load_settings())

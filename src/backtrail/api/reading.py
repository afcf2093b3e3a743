"""`load` and `runs`."""

import os
from datetime import datetime
from typing import Any

from backtrail.model.moments import parse_moment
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
    """Summaries, newest first: the latest 50, unless `limit` is another number or `None`.

    The filters are the fields of `RunQuery`: `name`, `status`, `tags`, `session_id`, `finding` and more.
    `since` and `until` take a `datetime`, seconds since the epoch, or text such as `"2h"` or `"yesterday"`.
    """
    for bound in ("since", "until"):
        if isinstance(moment := filters.get(bound), datetime):
            filters[bound] = moment.timestamp()
        elif isinstance(moment, str):
            filters[bound] = parse_moment(moment, datetime.now(), end=bound == "until")
    with _workspace() as workspace:
        return workspace.summaries(RunQuery(**filters))


def _workspace() -> Workspace:
    return Workspace(process.active.settings if process.active else load_settings())

"""`load` and `runs`."""

import os
from datetime import date, datetime
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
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
    `since` and `until` take a `datetime`, a `date`, seconds since the epoch, or text such as `"2h"`.
    """
    for bound in ("since", "until"):
        if isinstance(moment := filters.get(bound), datetime):
            filters[bound] = moment.timestamp()
        elif isinstance(moment, str | date):
            filters[bound] = parse_moment(str(moment), datetime.now(), end=bound == "until")
    if isinstance(filters.get("tags"), str):
        filters["tags"] = [filters["tags"]]
    try:
        query = msgspec.convert(filters, RunQuery)
    except msgspec.ValidationError as error:
        raise BacktrailError(f"No run can match this filter: {error}.") from None
    with _workspace() as workspace:
        return workspace.summaries(query)


def _workspace() -> Workspace:
    return Workspace(process.active.settings if process.active else load_settings())

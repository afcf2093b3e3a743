"""The part of a URL that chooses runs. Its names are those of the command line's options."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.model.formatting import local_time
from backtrail.model.moments import parse_moment
from backtrail.store.base import RunQuery

FIELDS = {
    "name": "name",
    "status": "status",
    "health": "health",
    "finding": "finding",
    "origin": "origin",
    "session": "session_id",
    "user": "user_id",
    "parent": "parent_run_id",
    "tool": "tool",
    "model": "model",
    "error": "error_type",
    "prompt": "prompt_hash",
    "schema": "schema_hash",
    "event": "note",
}
NAMES = (*FIELDS, "tag", "evaluation", "since", "until")


def read_filters(query: Mapping[str, str], *, limit: int | None, offset: int = 0) -> RunQuery:
    fields: dict[str, Any] = {field: query[name] for name, field in FIELDS.items() if name in query}
    for name in query.keys() & {"since", "until"}:
        fields[name] = parse_moment(query[name], datetime.now(), end=name == "until")
    if "tag" in query:
        fields["tags"] = [query["tag"]]
    if "evaluation" in query:
        fields["metadata"] = {"evaluation": query["evaluation"]}
    try:
        return msgspec.convert(fields | {"limit": limit, "offset": offset}, RunQuery)
    except msgspec.ValidationError as error:
        raise BacktrailError(f"No run can match this filter: {error}") from None


def filters_in(query: Mapping[str, str]) -> dict[str, str]:
    return {name: query[name] for name in NAMES if name in query}


def as_filters(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a URL that sets these fields of a `RunQuery`."""
    filters = {name: fields[field] for name, field in FIELDS.items() if field in fields}
    filters |= {name: local_time(fields[name]) for name in ("since", "until") if fields.get(name) is not None}
    return filters

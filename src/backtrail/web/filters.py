"""The part of a URL that chooses runs. Where the command line has the option, the name is its."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import msgspec

from backtrail.errors import BacktrailError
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
    "call": "call_kind",
    "outcome": "call_outcome",
    "error": "error_type",
    "prompt": "prompt_hash",
    "schema": "schema_hash",
    "event": "note",
}
_BOUNDS: dict[str, Literal["duration_ms", "cost_usd", "llm_calls", "input_tokens"]] = {
    "min_ms": "duration_ms",
    "min_usd": "cost_usd",
    "min_turns": "llm_calls",
    "min_input_tokens": "input_tokens",
}
NAMES = (*FIELDS, *_BOUNDS, "call_ms", "tag", "evaluation", "since", "until")


def read_filters(query: Mapping[str, str], *, limit: int | None, offset: int = 0) -> RunQuery:
    fields: dict[str, Any] = {field: query[name] for name, field in FIELDS.items() if name in query}
    for name in query.keys() & {"since", "until"}:
        fields[name] = parse_moment(query[name], datetime.now(), end=name == "until")
    fields["at_least"] = {
        figure: _amount(name, query[name]) for name, figure in _BOUNDS.items() if name in query
    }
    if "call_ms" in query:
        fields["call_ms"] = _amount("call_ms", query["call_ms"])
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


def narrowed(query: RunQuery, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a URL that adds these fields to `query`. Of two bounds, the tighter one holds."""
    filters = {name: fields[field] for name, field in FIELDS.items() if field in fields}
    if ("tool" in filters or "model" in filters) and not (query.tool or query.model or query.call_kind):
        # The one name says it already.
        filters.pop("call", None)
    if (since := fields.get("since")) is not None and since > (query.since or 0):
        filters["since"] = _moment(since)
    if (until := fields.get("until")) is not None and until < (query.until or math.inf):
        filters["until"] = _moment(until)
    if "call_ms" in fields:
        filters["call_ms"] = f"{fields['call_ms']:.12g}"
    least = fields.get("at_least", {})
    return filters | {
        name: f"{least[figure]:.12g}"
        for name, figure in _BOUNDS.items()
        if figure in least and least[figure] >= query.at_least.get(figure, 0)
    }


def _moment(ts: float) -> str:
    """On this machine's clock, with the zone only in the hour that a clock change repeats."""
    local = datetime.fromtimestamp(int(ts))
    return str(local.astimezone() if local.fold else local)


def _amount(name: str, text: str) -> float:
    with suppress(ValueError):
        if 0 <= (amount := float(text)) < math.inf:
            return amount
    raise BacktrailError(f"{name} must be a number of 0 or more, and {text!r} is not.")

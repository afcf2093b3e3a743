"""How filters become labels, the same when a run is indexed and when it is looked for."""

from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh32_intdigest

from backtrail.store.base import RunQuery, RunSummary
from backtrail.store.interface import Label

HINTED_COLUMNS = ("status", "origin", "session_id", "user_id", "parent_run_id", "health")
_KINDS = {
    "finding": "finding",
    "tool": "tool",
    "model": "model",
    "error_type": "error",
    "prompt_hash": "prompt",
    "schema_hash": "schema",
    "note": "note",
}


def wanted_by(query: RunQuery) -> list[Label]:
    labels = [Label("tag", tag) for tag in query.tags]
    labels += [Label(kind, value) for field, kind in _KINDS.items() if (value := getattr(query, field))]
    labels += [metadata_label(key, value) for key, value in query.metadata.items()]
    if query.error_type and (name := query.callee[1]):
        labels.append(step_error_label(name, query.error_type))
    return labels


def hints_of(row: RunQuery | RunSummary) -> list[Label]:
    return [Label(column, value) for column in HINTED_COLUMNS if (value := getattr(row, column)) is not None]


def metadata_label(key: str, value: Any) -> Label:
    return Label("metadata", xxh3_64_hexdigest(repr((key, value)).encode()))


def step_error_label(name: str, error_type: str) -> Label:
    return Label("step_error", xxh3_64_hexdigest(repr((name, error_type)).encode()))


def word_for(label: Label) -> int:
    """A label among the words of the index. It only finds candidates, since hashes this short collide."""
    return xxh32_intdigest(_spelling(label))


def mark_for(label: Label) -> int:
    """A hash long enough to stand for the label."""
    return xxh3_64_intdigest(_spelling(label))


def _spelling(label: Label) -> bytes:
    return f"{label.kind}={label.value}".encode(errors="backslashreplace")

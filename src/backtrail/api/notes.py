"""`event`, `decision` and `score`: the user's own marks on a run."""

from collections.abc import Sequence
from typing import Any

from backtrail.record.context import current_scope


def event(name: str, /, **fields: Any) -> None:
    """Note that something happened. Numbers become metrics, and `cost_usd` inside a step is its cost."""
    _note("event", name, fields)


def decision(reason: str, *, chosen: Any = None, alternatives: Sequence[Any] = (), **fields: Any) -> None:
    """Note a choice that the agent made, and why."""
    _note("decision", None, {"reason": reason, "chosen": chosen, "alternatives": alternatives, **fields})


def score(name: str, value: bool | float | str, *, comment: str | None = None) -> None:
    """Grade the current run."""
    _note("score", name, {"comment": comment}, value=value)


def _note(event_type: str, name: str | None, fields: dict[str, Any], **labels: Any) -> None:
    if (scope := current_scope()) is None:
        return
    recorder = scope.recorder
    try:
        content, metrics = recorder.content, {}
        if event_type == "event":
            numbers = content.labels(
                {key: value for key, value in fields.items() if type(value) in (int, float)}
            )
            metrics = {key: value for key, value in numbers.items() if not isinstance(value, str)}
        rest = {key: value for key, value in fields.items() if key not in metrics}
        attrs = content.fields(rest)
        attrs |= content.labels({"name": name, **labels}) if name is not None else {}
        recorder.emit(event_type, scope.span_id, attrs=attrs, metrics=metrics)
    except Exception as error:
        recorder.swallow(error)

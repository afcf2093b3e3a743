"""One plain line for each event that is no call: circuits, fallbacks, budgets, decisions, the user's own."""

from collections.abc import Mapping
from typing import Any

from backtrail.model.events import Event
from backtrail.model.formatting import count, duration, excerpt, number, percent

WARNINGS = (
    "circuit.open",
    "circuit.rejected",
    "degrade.used",
    "degrade.refused",
    "budget.exceeded",
    "agent.stopped",
    "recording.gap",
    "capture.unfit",
)
"""The types of event that tell of trouble."""


def describe(note: Event) -> str:
    """An event of a type that is not known here, or that lacks its usual labels, is listed as it is."""
    try:
        return _sentence(note.type, note.attrs, note.metrics)
    except (KeyError, TypeError, ValueError):
        return f"{note.type} {labels(note.attrs | note.metrics)}".rstrip()


def labels(values: Mapping[str, Any], *without: str) -> str:
    """`key=value` pairs on one line."""
    return " ".join(
        f"{key}={excerpt(value)}" for key, value in values.items() if key not in without and value is not None
    )


def _sentence(kind: str, attrs: dict[str, Any], metrics: dict[str, float]) -> str:
    reason = f": {attrs['reason']}" if attrs.get("reason") else ""
    match kind:
        case "circuit.open":
            return f"circuit opened for {duration(metrics['open_ms'])}{reason}"
        case "degrade.used":
            return f"fell back to {attrs['fallback']}{reason}"
        case "budget.exceeded" if attrs["used"] is None:
            return "the cost budget stopped the run, since a model has no price"
        case "budget.exceeded":
            used = f"{attrs['resource']} at {number(attrs['used'])} of {number(attrs['limit'])}"
            return f"budget exceeded: {used}; the run {'was stopped' if attrs.get('stopped') else 'went on'}"
        case "agent.stopped":
            return f"agent stopped{reason.replace('_', ' ')}"
        case "decision":
            return _decision(attrs)
        case "event":
            return f"event {attrs['name']} {labels(attrs | metrics, 'name')}".rstrip()
        case "recording.gap":
            return f"the recording lost {count(int(metrics['lost_events']), 'event')}"
        case "bisect.result" if attrs.get("step"):
            return f"bisect: {attrs['verdict']} at step {attrs['step']}, {percent(attrs['confidence'])} sure"
    return _FIXED[kind] + reason


_FIXED = {
    "circuit.half_open": "circuit half open, so one call may try",
    "degrade.refused": "no fallback was used",
    "circuit.closed": "circuit closed",
    "circuit.rejected": "turned away by the open circuit",
    "capture.unfit": "a library was not captured",
}


def _decision(attrs: dict[str, Any]) -> str:
    chosen = "" if attrs.get("chosen") is None else f" → {excerpt(attrs['chosen'])}"
    others = ", ".join(map(excerpt, attrs.get("alternatives") or ()))
    rest = labels(attrs, "reason", "chosen", "alternatives")
    return f"decision: {attrs['reason']}{chosen}{f' (not {others})' if others else ''} {rest}".rstrip()

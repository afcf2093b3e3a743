"""Steps and their attempts."""

from typing import Any

import msgspec

from backtrail import values
from backtrail.jsontext import as_text
from backtrail.model.events import CallKind, Event
from backtrail.model.messages import Usage
from backtrail.model.run import Attempt, Failure, Step
from backtrail.model.wire import WireResponse
from backtrail.providers import PROTOCOLS
from backtrail.providers.protocol import error_in

_MAX_COST_USD = 10**12


def start_attempt(steps: dict[str, Step], kind: CallKind, event: Event) -> None:
    step = _step(steps, kind, event)
    if not step.attempts:
        attrs = step.attrs = dict(event.attrs)
        step.name, step.code, step.call_id = attrs.get("name", kind), attrs.get("code"), attrs.get("call_id")
        step.started_at = event.ts
        if kind != "llm":
            step.input = values.plain(event.read_body())
    step.status, step.ended_at = "running", None
    step.attempts.append(Attempt(started_at=event.ts, start=event))


def end_attempt(steps: dict[str, Step], kind: CallKind, event: Event) -> None:
    step, attrs = _step(steps, kind, event), event.attrs
    if not step.attempts:
        step.started_at = event.ts
        step.attempts.append(Attempt())
    attempt = step.attempts[-1]
    attempt.end, attempt.ended_at, attempt.injected = event, event.ts, attrs.get("injected")
    attempt.status = attrs.get("status", "ok")
    attempt.error = failure_of(event) if attempt.status != "ok" else None

    step.ended_at, step.status, step.error = event.ts, attempt.status, attempt.error
    step.incomplete, step.served_from = bool(attrs.get("incomplete")), attrs.get("served_from")
    step.estimated = bool(attrs.get("estimated"))
    if metrics := event.metrics:
        step.usage = Usage(*(_count(metrics.get(field)) for field in Usage.__struct_fields__))
        step.first_token_ms, step.cost_usd = metrics.get("first_token_ms"), metrics.get("cost_usd")
    if "body" not in attrs and attempt.status == "ok":
        step.output = values.plain(event.read_body())
        if isinstance(step.output, dict) and _is_price(step.output.get("cost_usd")):
            step.cost_usd = step.output["cost_usd"]
    elif attrs.get("body") == "value":
        step.output = values.plain(event.read_body())


def add_note(step: Step, note: Event) -> None:
    step.notes.append(note)
    if note.type == "degrade.used":
        step.status, step.error, step.estimated = "ok", None, True
        step.output, step.ended_at = values.plain(note.read_body()), note.ts
    elif note.type == "event" and _is_price(note.metrics.get("cost_usd")):
        step.cost_usd = (step.cost_usd or 0) + note.metrics["cost_usd"]


def failure_of(event: Event) -> Failure:
    """The `body` label says what an error's body holds: by default, an exception."""
    attrs, body = event.attrs, values.plain(event.read_body())
    failure = Failure(attrs.get("error_type", "Error"))
    if (http_status := attrs.get("http_status", 0)) >= 400:
        failure.http_status = http_status
    match attrs.get("body"):
        case "wire":
            failure.message = _wire_error(msgspec.convert(body, WireResponse))
        case "reply":
            failure.message = body.get("error") or ""
        case "value":
            failure.message = as_text(body)
        case _ if isinstance(body, dict):
            failure.message, failure.traceback = as_text(body.get("message") or ""), body.get("traceback")
    return failure


def _wire_error(response: WireResponse) -> str:
    if response.broken_by is not None:
        return str(response.broken_by)
    return error_in(PROTOCOLS["native"].body_of(response)) or response.text[:2000]


def _step(steps: dict[str, Step], kind: CallKind, event: Event) -> Step:
    if (step := steps.get(event.span_id)) is None:
        step = steps[event.span_id] = Step(id=event.span_id, kind=kind, name=kind, parent_id=event.parent_id)
    return step


def _is_price(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _MAX_COST_USD


def _count(value: Any) -> int | None:
    return None if value is None else int(value)

"""Langfuse's downloads and API responses: a trace with its observations, or observations alone."""

from typing import Any

import msgspec

from backtrail.formats.intake import Intake, received_id, safe_id, seconds_of
from backtrail.formats.limits import embedded
from backtrail.formats.traces import names
from backtrail.formats.traces.events import from_spans
from backtrail.formats.traces.span import Attributes, ForeignSpan, Moment
from backtrail.jsontext import loads, loads_or_text
from backtrail.model.events import Event


class _Observation(msgspec.Struct, rename="camel"):
    id: str
    start_time: str
    type: str = "SPAN"
    trace_id: str | None = None
    parent_observation_id: str | None = None
    name: str | None = None
    end_time: str | None = None
    completion_start_time: str | None = None
    level: str | None = None
    status_message: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    model: str | None = None
    provided_model_name: str | None = None
    model_parameters: Any = None
    usage_details: Any = None
    usage: Any = None
    cost_details: Any = None
    total_cost: Any = None
    calculated_total_cost: Any = None


class _Score(msgspec.Struct, rename="camel"):
    name: str
    value: Any = None
    string_value: str | None = None
    comment: str | None = None
    observation_id: str | None = None


class _Trace(msgspec.Struct, rename="camel"):
    id: str = ""
    name: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    tags: list[str] | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    environment: str | None = None
    release: str | None = None
    version: str | None = None
    scores: list[_Score | str] | None = None
    observations: list[Any] | None = None


def read(data: msgspec.Raw, intake: Intake) -> list[list[Event]]:
    document = loads(data)
    if "startTime" in document:
        trace, items = _Trace(), [document]
    else:
        trace = msgspec.convert(document.get("trace", document), _Trace)
        items = document.get("observations") or trace.observations or []
    spans = []
    for position, item in enumerate(items, 1):
        try:
            spans.append(_span(msgspec.convert(item, _Observation), trace))
        except ValueError as error:
            intake.skip(f"observation {position}: {error}")
    if not items:
        raise ValueError("the trace has no observations")
    if spans and trace.id:
        _describe_trace(spans, trace)
    return from_spans(spans, "langfuse", intake)


def _span(observation: _Observation, trace: _Trace) -> ForeignSpan:
    metadata = _object(observation.metadata)
    # What came to Langfuse through OpenTelemetry keeps its attributes here.
    attributes = _object(metadata.pop("attributes", None))
    resource = _object(metadata.pop("resourceAttributes", None))
    scope = _object(metadata.pop("scope", None)).get("name", "")
    started_at = seconds_of(observation.start_time)
    stated = {
        "type": observation.type.lower(),
        "input": _content(observation.input),
        "output": _content(observation.output),
        "metadata": metadata,
        "model.name": observation.model or observation.provided_model_name,
        "model.parameters": observation.model_parameters,
        "usage_details": observation.usage_details or _older_usage(observation.usage),
        "cost_details": observation.cost_details
        or observation.total_cost
        or observation.calculated_total_cost,
    }
    attributes |= {f"langfuse.observation.{key}": value for key, value in stated.items() if value}
    if observation.completion_start_time:
        delay = seconds_of(observation.completion_start_time) - started_at
        attributes["gen_ai.response.time_to_first_chunk"] = delay
    if not (trace_id := observation.trace_id or trace.id):
        raise ValueError("it belongs to no trace")
    parent_id = observation.parent_observation_id
    return ForeignSpan(
        trace_id=received_id(trace_id.replace("-", "")),
        span_id=safe_id(observation.id),
        parent_id=safe_id(parent_id) if parent_id else None,
        name=observation.name or observation.type.lower(),
        started_at=started_at,
        # Observations that are logged in one call never get an end.
        ended_at=seconds_of(observation.end_time) if observation.end_time else started_at,
        attributes=attributes,
        resource=resource,
        scope=str(scope),
        error=(observation.status_message or "") if observation.level == "ERROR" else None,
    )


def _describe_trace(spans: list[ForeignSpan], trace: _Trace) -> None:
    """Put what belongs to the trace on its first span, as Langfuse's own SDK does."""
    by_id = {span.span_id: span for span in spans}
    first = min(spans, key=lambda span: (span.parent_id in by_id, span.started_at))
    if first.parent_id not in by_id:
        # A download is whole: a parent that it lacks was never sent to Langfuse.
        first.parent_id = None
    labels = {
        "langfuse.trace.name": trace.name,
        "langfuse.trace.tags": trace.tags,
        "langfuse.trace.input": _content(trace.input),
        "langfuse.trace.output": _content(trace.output),
        "session.id": trace.session_id,
        "user.id": trace.user_id,
    }
    first.attributes |= {key: value for key, value in labels.items() if value}
    metadata = _object(trace.metadata)
    metadata |= {"environment": trace.environment, "release": trace.release, "version": trace.version}
    nested = ("attributes", "resourceAttributes", "scope")
    for span in spans:
        span.resource |= {key: value for key, value in metadata.items() if value and key not in nested}
    for score in trace.scores or ():
        if isinstance(score, _Score):
            judged = by_id.get(safe_id(score.observation_id or ""), first)
            fields = {
                "gen_ai.evaluation.name": score.name,
                "gen_ai.evaluation.score.value": score.string_value or score.value,
                "gen_ai.evaluation.explanation": score.comment,
            }
            judged.moments.append(Moment(names.SCORE_EVENT, judged.started_at, fields))


def _older_usage(usage: Any) -> Any:
    """Before `usageDetails`, a span with no usage had zeros."""
    return usage if isinstance(usage, dict) and usage.get("total") else None


def _content(value: Any) -> Any:
    """Downloads hold content as JSON text, in which plain text has quotes."""
    is_scalar = isinstance(value, str) and (value.startswith('"') or value == "null")
    return loads_or_text(value) if is_scalar else value


def _object(value: Any) -> Attributes:
    value = embedded(value)
    return value if isinstance(value, dict) else {"value": value} if value else {}

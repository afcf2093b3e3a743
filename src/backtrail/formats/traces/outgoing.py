"""A run as spans in OpenTelemetry's GenAI conventions."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from backtrail.formats.chat_export import definition
from backtrail.formats.intake import digest
from backtrail.formats.traces import names
from backtrail.formats.traces.span import Attributes, ForeignSpan, Moment
from backtrail.jsontext import as_text, dumps
from backtrail.model.findings import Diagnosis
from backtrail.model.messages import Media, Message
from backtrail.model.run import Failure, Run, Score, Span, Step

SCOPE = "backtrail"
_UNTIMED_STEP_S = 0.001
_PROVIDERS = {"openai": "openai", "anthropic": "anthropic", "gemini": "gcp.gemini"}
_OPERATIONS = {"agent": "invoke_agent", "retriever": "retrieval", "embedding": "embeddings"}
_CACHE_CREATION = "gen_ai.usage.cache_creation.input_tokens"
"""The older name of `cache_write`, and the only one that Langfuse knows."""


def spans_of(
    run: Run, diagnose: Callable[[Run], Diagnosis], wanted: Callable[[Any], bool] = lambda _: True
) -> Iterator[ForeignSpan]:
    """The spans of the run itself, its groups, its steps and its scores, as far as each is `wanted`."""
    writer = _Writer(run)
    # Nothing says that an unanswered call ran or failed. The model's request for it is in the reply.
    steps = [step for step in run.steps if not (step.inferred and step.status == "cancelled")]
    parts: list[Run | Span | Step] = [*[run] * writer.needs_root, *run.spans, *steps]
    for part in parts:
        is_root = part is run or part.id == writer.root_id
        if wanted(run if is_root else part):
            span = writer.span(part)
            if is_root:
                writer.conclude(span, diagnose(run))
            yield span
    yield from (writer.score(score) for score in run.scores if wanted(score))


class _Writer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._started_at = run.started_at or time.time()
        self._ended_at = run.ended_at or (run.events[-1].ts if run.started_at else self._started_at)
        self._encoded: dict[int, bytes] = {}
        """Messages by their `id`. Each model call carries all that came before it."""
        self._notes = defaultdict(list)
        for note in run.notes:
            self._notes[note.span_id].append(note)
        parts: list[Span | Step] = [*run.spans, *run.steps]
        self._ids = {part.id for part in parts}
        self.needs_root = "from_spans" not in run.attrs or "partial" in run.attrs or not parts
        if self.needs_root and "from_spans" in run.attrs:
            # Its spans are sent on as they come, and must name the root that is still to arrive.
            missing = (event.parent_id for event in run.events if event.parent_id not in self._ids)
            self.root_id = next(filter(None, missing), None) or digest(run.id.encode())
        elif self.needs_root:
            start = next((event.span_id for event in run.events if event.type == "run.start"), "")
            self.root_id = start if start and start not in self._ids else digest(run.id.encode())
        else:
            self.root_id = next(part.id for part in parts if part.parent_id not in self._ids)
        self._resource = {"service.name": run.metadata.get("service.name") or run.name or SCOPE}
        self._shared = {
            names.RUN_ID: run.id,
            "gen_ai.conversation.id": run.session_id,
            "session.id": run.session_id,
            "user.id": run.user_id,
        }

    def span(self, part: Run | Span | Step) -> ForeignSpan:
        if isinstance(part, Run):
            fields = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": part.name}
            fields |= _content(part.input, part.answer)
            span = self._new(self.root_id, part.attrs.get("parent_span_id"), part.name, fields)
            span.ended_at = self._ended_at if part.started_at else self._moment_of(len(part.steps) + 1)
        else:
            name, fields = _group(part) if isinstance(part, Span) else _step(part, self._encoded)
            parent_id = part.parent_id if part.parent_id in self._ids else self.root_id
            if isinstance(kept := part.attrs.get("attributes"), dict):
                fields = kept | fields
            span = self._new(part.id, None if part.id == self.root_id else parent_id, name, fields)
            span.started_at = part.started_at or self._moment_of(part.number if isinstance(part, Step) else 0)
            unfinished = part.status == "running" and part.started_at
            span.ended_at = part.ended_at or (self._ended_at if unfinished else span.started_at)
        if part.status not in ("ok", "degraded", "paused", "running") or (
            part.status == "running" and self._run.status == "crashed"
        ):
            _fail(span, part.status, part.error)
        for note in self._notes[self.root_id if isinstance(part, Run) else part.id]:
            labels = note.attrs | note.metrics
            name = as_text(labels.pop("name", "event")) if note.type == "event" else f"backtrail.{note.type}"
            span.moments.append(Moment(name, note.ts if self._run.started_at else span.started_at, labels))
        return span

    def conclude(self, root: ForeignSpan, diagnosis: Diagnosis) -> None:
        run = self._run
        root.attributes |= {
            "backtrail.run.status": run.status,
            "backtrail.run.reason": run.reason,
            "backtrail.health": diagnosis.health,
            "backtrail.findings": [finding.kind for finding in diagnosis.findings],
            "backtrail.metadata": run.metadata or None,
            "langfuse.trace.tags": run.tags or None,
        }
        for finding in diagnosis.findings:
            fields = ("kind", "severity", "step", "evidence", "suggestion")
            labels = {field: getattr(finding, field) for field in fields}
            root.moments.append(Moment("backtrail.finding", root.ended_at or root.started_at, labels))

    def score(self, score: Score) -> ForeignSpan:
        """A span of its own, because a score can come long after its run was sent."""
        judged = score.span_id if score.span_id in self._ids else self.root_id
        span = self._new(digest(dumps([self._run.id, score])), judged, f"score {score.name}", {})
        span.started_at = span.ended_at = self._ended_at
        value_key = "label" if isinstance(score.value, str) else "value"
        labels = {
            "gen_ai.evaluation.name": score.name,
            f"gen_ai.evaluation.score.{value_key}": score.value,
            "gen_ai.evaluation.explanation": score.comment,
        }
        span.moments.append(Moment(names.SCORE_EVENT, self._ended_at, labels))
        return span

    def _moment_of(self, number: int) -> float:
        """Spans must have times. Those of a transcript only keep its order."""
        return self._started_at + number * _UNTIMED_STEP_S

    def _new(self, span_id: str, parent_id: str | None, name: str, attributes: Attributes) -> ForeignSpan:
        return ForeignSpan(
            trace_id=_sized(self._run.trace_id or self._run.id, 32),
            span_id=_sized(span_id, 16),
            parent_id=_sized(parent_id, 16) if parent_id else None,
            name=str(name),
            started_at=self._started_at,
            ended_at=None,
            attributes=attributes | self._shared,
            resource=self._resource,
            scope=SCOPE,
        )


def _sized(text: str, length: int) -> str:
    fits = len(text) == length and not text.strip("0123456789abcdef") and text.strip("0")
    return text if fits else digest(text.encode(), length)


def _fail(span: ForeignSpan, status: str, error: Failure | None) -> None:
    error = error or Failure("crashed" if status == "running" else status)
    span.error = error.message or error.type
    span.attributes |= {"error.type": error.type, names.STATUS: status}
    span.attributes["http.response.status_code"] = error.http_status
    raised = {
        "exception.type": error.type,
        "exception.message": error.message,
        "exception.stacktrace": error.traceback,
    }
    span.moments.append(Moment("exception", span.ended_at or span.started_at, raised))


def _group(span: Span) -> tuple[str, Attributes]:
    fields = _content(span.input, span.output) | {"gen_ai.operation.name": _OPERATIONS.get(span.kind)}
    if span.kind == "agent":
        return f"invoke_agent {span.name}", fields | {"gen_ai.agent.name": span.name}
    return span.name, fields | {"backtrail.span.kind": span.kind}


def _content(given: Any, result: Any) -> Attributes:
    """The conventions have no names for these, and OpenInference's are the most widely read."""
    return {"input.value": _text(given), "output.value": _text(result)}


def _step(step: Step, encoded: dict[int, bytes]) -> tuple[str, Attributes]:
    fields: Attributes = {
        "backtrail.step": step.number,
        "backtrail.attempts": len(step.attempts),
        "backtrail.inferred": step.inferred or None,
        "gen_ai.usage.cost": step.cost_usd,
    }
    if step.kind == "llm":
        is_embedding = str(step.attrs.get("protocol")).endswith(".embeddings")
        operation = "embeddings" if is_embedding else "chat"
        fields |= {"gen_ai.operation.name": operation} | _model_call(step, encoded)
        return f"{operation} {step.name}", fields
    return f"execute_tool {step.name}", fields | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": step.name,
        "gen_ai.tool.call.id": step.call_id,
        "gen_ai.tool.call.arguments": _text(step.input),
        "gen_ai.tool.call.result": _text(step.output),
    }


def _model_call(step: Step, encoded: dict[int, bytes]) -> Attributes:
    family = str(step.attrs.get("protocol")).partition(".")[0]
    fields: Attributes = {
        "gen_ai.provider.name": step.attrs.get("provider") or _PROVIDERS.get(family),
        "gen_ai.request.model": step.name,
        "server.address": step.attrs.get("host"),
        "gen_ai.response.time_to_first_chunk": step.first_token_ms and step.first_token_ms / 1000,
        _CACHE_CREATION: step.usage.cache_write_tokens,
    }
    fields |= {names.USAGE[field][0]: getattr(step.usage, field) for field in step.usage.__struct_fields__}
    if prompt := step.prompt:
        fields |= {key: prompt.params.get(name) for key, name in names.PARAMETER.items()}
        # One attribute for all messages: receivers cap the number of attributes, at 128 by default.
        sent = [encoded.get(id(m)) or encoded.setdefault(id(m), dumps(_message(m))) for m in prompt.messages]
        fields["gen_ai.input.messages"] = (b"[%b]" % b",".join(sent)).decode() if sent else None
        tools = [{"type": "function"} | definition(tool) for tool in prompt.tools]
        fields["gen_ai.tool.definitions"] = _text(tools or None)
    if reply := step.reply:
        reason = "tool_call" if reply.finish_reason == "tool_calls" else reply.finish_reason
        fields |= {
            "gen_ai.output.messages": _text([_message(reply.message) | {"finish_reason": reason or "stop"}]),
            "gen_ai.response.finish_reasons": reason and [reason],
            "gen_ai.response.model": reply.model,
            "gen_ai.response.id": reply.id,
        }
    return fields


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    if message.role == "tool":
        result = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        parts.append(result | ({"is_error": True} if message.is_error else {}))
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    parts += map(_media, message.media)
    parts += (
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    )
    return {"role": message.role, "parts": parts} | ({"name": message.name} if message.name else {})


def _media(media: Media) -> dict[str, Any]:
    header, is_inline, data = media.url.partition(";base64,")
    if is_inline:
        mime_type = header.removeprefix("data:")
        return {"type": "blob", "modality": media.kind, "mime_type": mime_type, "content": data}
    return {"type": "uri", "modality": media.kind, "uri": media.url}


def _text(value: Any) -> str | None:
    return None if value is None else as_text(value)

"""Spans and log records as events, one list for each run that they touch."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from backtrail.formats.builder import RunBuilder, filled
from backtrail.formats.intake import MALFORMED, Intake, digest, received_id
from backtrail.formats.limits import embedded
from backtrail.formats.messages import read_messages
from backtrail.formats.traces import names
from backtrail.formats.traces.attributes import number, take, take_documents, take_metrics, take_text
from backtrail.formats.traces.model_call import CallReader, finish_reason, message_of
from backtrail.formats.traces.span import Attributes, ForeignSpan, LogRecord, Moment
from backtrail.jsontext import as_text, dumps, loads_or_text
from backtrail.model.events import CALL_EVENTS, CallEvents, Event
from backtrail.model.messages import Role
from backtrail.providers.parts import merged

_SPAN_EVENTS = CallEvents("span.start", "span.end", "span.error")
_RUN_LABEL_KEYS = [key for keys in names.RUN_LABELS.values() for key in keys]
_ERROR_STATUSES = ("timeout", "cancelled")


def from_spans(spans: Iterable[ForeignSpan], source_format: str, intake: Intake) -> list[list[Event]]:
    by_run: dict[str, list[ForeignSpan]] = defaultdict(list)
    for span in spans:
        # A pending span is Logfire's notice that another span has started.
        if span.attributes.get("logfire.span_type") != "pending_span":
            own = span.attributes.get(names.RUN_ID)
            by_run[received_id(as_text(own)) if own else span.trace_id].append(span)
    return [
        intake.admit(_Translator(run_id, group, source_format).translate(intake))
        for run_id, group in by_run.items()
    ]


def from_logs(records: Iterable[LogRecord], intake: Intake) -> list[list[Event]]:
    runs: dict[str, RunBuilder] = {}
    calls = []
    for record in records:
        moment = record.moment
        if moment.name in names.DETAILS_EVENTS:
            calls.append(_call_in(record))
            continue
        if (run := runs.get(record.trace_id)) is None:
            run = runs[record.trace_id] = RunBuilder(record.trace_id, record.trace_id)
            run.add(moment.ts, "run.start", record.span_id, None, _run_labels("otlp", record.resource))
        _add_moment(run, record.span_id, moment)
    return [intake.admit(run.finish()) for run in runs.values()] + from_spans(calls, "otlp", intake)


def _call_in(record: LogRecord) -> ForeignSpan:
    """A call of no length inside the span that logged it. If that is a model call too, the two are merged."""
    moment = record.moment
    span_id = digest(dumps([record.span_id, moment.ts, moment.name]))
    return ForeignSpan(
        trace_id=record.trace_id,
        span_id=span_id,
        parent_id=record.span_id or None,
        name="chat",
        started_at=moment.ts,
        ended_at=moment.ts,
        attributes={"gen_ai.operation.name": "chat"} | moment.attributes,
        resource=record.resource,
    )


class _Translator:
    """Some spans of one run."""

    def __init__(self, run_id: str, spans: list[ForeignSpan], source_format: str) -> None:
        self._spans = sorted(spans, key=attrgetter("started_at"))
        batch = digest(dumps([(span.span_id, span.ended_at) for span in self._spans]))
        self._run = RunBuilder(run_id, spans[0].trace_id, table_suffix=f"_{batch}")
        self._labels = _run_labels(source_format, self._spans[0].resource)
        self._calls = CallReader()

    def translate(self, intake: Intake) -> list[Event]:
        first = self._spans[0]
        self._run.add(first.started_at, "run.start", first.span_id, None, self._labels)
        for span in self._spans:
            try:
                self._add(span)
            except MALFORMED as error:
                intake.skip(f"span {span.span_id} cannot be read ({type(error).__name__})")
        return self._run.finish()

    def _add(self, span: ForeignSpan) -> None:
        attributes = span.attributes
        _normalise(span)
        self._take_run_labels(attributes)
        if attributes.get("logfire.span_type") == "log" or attributes.get(names.KIND[1]) == "event":
            moment = Moment(span.name, span.started_at, attributes)
            _add_moment(self._run, span.parent_id or span.span_id, moment)
            return
        kind = _take_kind(attributes)
        metrics = take_metrics(attributes)
        failure = _take_failure(span)
        read = {"llm": self._model_call, "tool": _tool_call}.get(kind)
        labels, given, result = read(span) if read else _group(span, kind)
        if read and (phase := names.PHASE.fullmatch(span.name)):
            labels["phase"] = {"of": phase[1], "name": phase[2]}
        for key, factor in names.FIRST_TOKEN_MS.items():
            if key in attributes and (delay := number(attributes.pop(key))) is not None:
                metrics["first_token_ms"] = delay * factor
        labels |= filled(attributes=attributes, dropped_attributes=span.dropped_attributes, scope=span.scope)

        types = CALL_EVENTS["llm" if kind == "llm" else "tool"] if read else _SPAN_EVENTS
        ids = (span.span_id, span.parent_id)
        self._run.add(span.started_at, types.start, *ids, labels, given)
        for moment in span.moments:
            _add_moment(self._run, span.span_id, moment)
        if span.ended_at is None:
            return
        ended_at = max(span.ended_at, span.started_at)
        if failure:
            self._run.add(ended_at, types.error, *ids, *_with_result(*failure, result, kind), metrics)
        else:
            self._run.add(
                ended_at, types.end, *ids, {"body": "reply"} if kind == "llm" else {}, result, metrics
            )

    def _model_call(self, span: ForeignSpan) -> tuple[dict[str, Any], Any, Any]:
        call = self._calls.read(span)
        labels = {"name": call.params.get("model") or call.reply.model or span.name, "protocol": "native"}
        labels |= filled(
            provider=take_text(span.attributes, names.PROVIDER),
            host=take_text(span.attributes, names.HOST),
            response_id=call.reply.id,
        )
        messages, tools = self._run.pieces("messages", call.messages), self._run.pieces("tools", call.tools)
        return labels, self._run.request(call.params, messages, tools), call.reply

    def _take_run_labels(self, attributes: Attributes) -> None:
        if attributes.keys().isdisjoint(_RUN_LABEL_KEYS):
            return
        for label, keys in names.RUN_LABELS.items():
            if not (value := take(attributes, keys)):
                continue
            if label == "tags":
                tags = tags if isinstance(tags := embedded(value), list) else [value]
                known = self._labels.get("tags", ())
                self._labels["tags"] = list(dict.fromkeys([*known, *map(as_text, tags)]))
            else:
                self._labels.setdefault(label, as_text(value))


def _run_labels(source_format: str, resource: Attributes) -> dict[str, Any]:
    """What the SDK says of itself is kept apart from what the user said of the service."""
    sdk = {key: value for key, value in resource.items() if key.startswith("telemetry.")}
    if str(resource.get("service.name")).startswith("unknown_service"):
        sdk["service.name"] = resource["service.name"]
    metadata = {key: value for key, value in resource.items() if key not in sdk}
    return {"source_format": source_format, "from_spans": True, "metadata": metadata} | filled(sdk=sdk)


def _normalise(span: ForeignSpan) -> None:
    attributes = span.attributes
    for key in names.NOISE:
        attributes.pop(key, None)
    for moment in span.moments:
        if moment.name in names.DETAILS_EVENTS:
            attributes |= moment.attributes
    span.moments = [moment for moment in span.moments if moment.name not in names.DETAILS_EVENTS]
    # MLflow writes every value as JSON, so plain strings carry quotes.
    if str(attributes.get("mlflow.spanType")).startswith('"'):
        for key, value in attributes.items():
            if isinstance(value, str) and not value.startswith(("{", "[")):
                attributes[key] = loads_or_text(value)


def _take_kind(attributes: Attributes) -> str:
    for key in names.KIND:
        if key in attributes and (kind := names.KINDS.get(str(attributes[key]).lower())):
            del attributes[key]
            return kind
    if _is_langchain_tool(attributes):
        return "tool"
    if "gen_ai.operation.name" in attributes or names.RUN_ID in attributes:
        return "span"
    return next((kind for key, kind in names.IMPLIED_KINDS.items() if key in attributes), "span")


def _is_langchain_tool(attributes: Attributes) -> bool:
    """Langfuse's handler for LangChain.js logs a tool as a plain span that makes a `ToolMessage`."""
    result = attributes.get("langfuse.observation.output")
    if result is None or "ToolMessage" not in (text := as_text(result))[:100]:
        return False
    match embedded(text):
        case {"id": [*_, "ToolMessage"]}:
            return True
    return False


def _tool_call(span: ForeignSpan) -> tuple[dict[str, Any], Any, Any]:
    attributes = span.attributes
    name = take_text(attributes, names.TOOL_NAME) or span.name.removeprefix("execute_tool ")
    call_id = take_text(attributes, names.TOOL_CALL_ID)
    given, result = _take_value(attributes, names.TOOL_INPUT), _take_value(attributes, names.TOOL_OUTPUT)
    if phase := names.PHASE.fullmatch(name):
        name, given = phase[1].rpartition(".")[2], given or _take_value(attributes, ("tool.parameters",))
    match result:
        case {"kwargs": {"tool_call_id": str()} as message} | {"data": {"tool_call_id": str()} as message}:
            call_id, result = call_id or message["tool_call_id"], embedded(message.get("content"))
    match given:
        case {"args": [], "kwargs": dict(arguments)}:
            given = arguments
        case {"input": dict(arguments)} if len(given) == 1 and "langsmith.span.kind" in attributes:
            given = arguments
    return {"name": name} | filled(call_id=call_id), given, result


def _group(span: ForeignSpan, kind: str) -> tuple[dict[str, Any], Any, Any]:
    attributes = span.attributes
    name = (kind == "agent" and take_text(attributes, names.AGENT_NAME)) or span.name
    labels = {"name": name, "kind": kind} | filled(model=take_text(attributes, names.MODEL))
    given, result = _take_value(attributes, names.INPUT), _take_value(attributes, names.OUTPUT)
    if kind == "retriever" and (documents := take_documents(attributes)):
        attributes |= filled(output=result and as_text(result))
        result = documents
    if kind == "agent":
        given, result = _in_words(given, "user", attributes), _in_words(result, "assistant", attributes)
    return labels, given, result


def _in_words(value: Any, role: Role, attributes: Attributes) -> Any:
    """An agent that takes and gives messages was asked, and answered, the last words in them."""
    listed = value.get("messages") if isinstance(value, dict) else value
    match listed:
        case [*_, {"role": str()}] if (last := read_messages(listed, role)[-1]).role == role and last.text:
            attributes["input" if role == "user" else "output"] = as_text(value)
            return last.text
    return value


def _take_value(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    """The first of `keys`. Copies of it under other names go too."""
    value = take(attributes, keys)
    for key in keys:
        if key in attributes and attributes[key] == value:
            del attributes[key]
    is_quoted = isinstance(value, str) and value[:1] == value[-1:] == '"'
    return loads_or_text(value) if is_quoted else embedded(value)


def _take_failure(span: ForeignSpan) -> tuple[dict[str, Any], dict[str, Any]] | None:
    attributes = span.attributes
    is_langfuse_error = attributes.get("langfuse.observation.level") == "ERROR"
    if span.error is None and "error.type" not in attributes and not is_langfuse_error:
        return None
    raised = next((m.attributes for m in reversed(span.moments) if m.name == "exception"), {})
    span.moments = [moment for moment in span.moments if moment.attributes is not raised]
    error_type = take_text(attributes, ("error.type",)) or as_text(raised.get("exception.type") or "Error")
    message = raised.get("exception.message") or span.error
    message = message or take(attributes, ("langfuse.observation.status_message",)) or ""
    status = attributes.get(names.STATUS)
    if status not in _ERROR_STATUSES:
        status = "timeout" if "timeout" in error_type.lower() else "error"
    labels: dict[str, Any] = {"status": status, "error_type": error_type.rpartition(".")[2]}
    if code := number(attributes.get("http.response.status_code") or error_type):
        labels["http_status"] = int(code)
    traceback = take_text(raised, ("exception.stacktrace",))
    return labels, {"message": as_text(message)} | filled(traceback=traceback)


def _with_result(
    labels: dict[str, Any], error: dict[str, Any], result: Any, kind: str
) -> tuple[dict[str, Any], Any]:
    """The labels and the body of a failure that may have a result too."""
    if kind == "llm" and result.message.size:
        result.error = error["message"]
        return labels | {"body": "reply"}, result
    if kind == "tool" and result is not None and not error["message"]:
        return labels | {"body": "value"}, result
    return labels, error if kind == "llm" else error | filled(result=result)


def _add_moment(run: RunBuilder, span_id: str, moment: Moment) -> None:
    fields = moment.attributes
    if moment.name == names.SCORE_EVENT:
        value = take(fields, ("gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"))
        score = {
            "name": take_text(fields, ("gen_ai.evaluation.name",)) or "score",
            "value": value if isinstance(value, bool | int | float | None) else as_text(value),
            "comment": take_text(fields, ("gen_ai.evaluation.explanation",)),
        }
        run.add(moment.ts, "score", span_id, None, score)
    elif moment.name == names.CHOICE_EVENT:
        labels = {"part": "reply", "finish_reason": finish_reason(fields.get("finish_reason"))}
        reply = merged("assistant", read_messages(message_of(moment), "assistant"))
        run.add(moment.ts, "message", span_id, None, labels, reply)
    elif moment.name in names.MESSAGE_EVENTS:
        for message in read_messages(message_of(moment), "user"):
            run.add(moment.ts, "message", span_id, None, {"part": "prompt"}, message)
    else:
        run.add(moment.ts, "event", span_id, None, fields | {"name": moment.name})

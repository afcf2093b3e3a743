"""What the span of a model call says of its request and its reply."""

from typing import Any, NamedTuple

from backtrail.formats.limits import embedded
from backtrail.formats.messages import read_calls, read_messages, read_system, read_tools
from backtrail.formats.traces import names
from backtrail.formats.traces.attributes import Fields, Numbered, take, take_text, unflatten
from backtrail.formats.traces.span import Attributes, ForeignSpan, Moment
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.providers.parts import merged

_REASON = ("finish_reason",)


class ModelCall(NamedTuple):
    params: dict[str, Any]
    messages: list[Message]
    tools: list[ToolSchema]
    reply: Reply


class CallReader:
    def __init__(self) -> None:
        self._numbered = Numbered()
        self._sent: list[Message] = []

    def read(self, span: ForeignSpan) -> ModelCall:
        attributes = span.attributes
        numbered, continues = self._numbered.take(attributes)
        request, response = _take_content(attributes, names.PROMPT), _take_content(attributes, names.REPLY)
        params = _take_params(attributes)
        told, answered = _take_message_events(span)

        new = [message for item in numbered.get("prompt", ()) for message in _read_flattened(item)]
        messages = self._sent = self._sent + new if continues else new
        # An SDK that runs out of room drops attributes, and then the one whole value tells more.
        if not messages or span.dropped_attributes:
            request = embedded(request)
            messages = max(told or read_messages(request, "user"), messages, key=len)
        system = read_system(take(attributes, names.SYSTEM))
        if system and not (messages and messages[0].role == "system"):
            messages = system + messages

        said = [message for item in numbered.get("reply", ()) for message in _read_flattened(item)]
        tools = [unflatten(item) for item in numbered.get("tools", ())] or take(attributes, names.TOOLS)
        tools = tools or params.get("tools") or _field(request, "tools") or _field(request, "config", "tools")
        if model := params.get("model") or _field(request, "model"):
            params["model"] = as_text(model)
        reasons = (value for item in numbered.get("reply", ()) for path, value in item if path == _REASON)
        reply = _reply(attributes, said, answered or response, next(reasons, None))
        reply.model = reply.model or params.get("model")
        return ModelCall(params, messages, list(read_tools(tools)), reply)


def message_of(moment: Moment) -> dict[str, Any]:
    """The message or the choice that an event carries, in the conventions from before 2025."""
    fields = moment.attributes
    role = names.MESSAGE_EVENTS.get(moment.name, "assistant")
    inner = embedded(fields.get("message"))
    if inner is not None:
        fields = fields | (inner if isinstance(inner, dict) else {"content": inner})
    content = embedded(fields.get("content"))
    is_parts = isinstance(content, list) and role != "tool"
    return (
        {"role": role}
        | {key: value for key, value in fields.items() if key != "message"}
        | ({"content": content} if is_parts else {})
    )


def finish_reason(reason: Any) -> str | None:
    reason = embedded(reason)
    if isinstance(reason, list):
        reason = reason[0] if reason else None
    return names.FINISH_REASONS.get(as_text(reason).lower(), as_text(reason)) if reason else None


def _read_flattened(item: Fields) -> list[Message]:
    fields = unflatten(item)
    return read_messages({"role": "user"} | fields if isinstance(fields, dict) else fields, "user")


def _take_content(attributes: Attributes, keys: tuple[str, ...]) -> Any:
    """The best of several copies. The others would make a run grow with the square of its length."""
    copies = [attributes.pop(key) for key in keys if key in attributes]
    return next(filter(None, copies), None)


def _take_params(attributes: Attributes) -> dict[str, Any]:
    given = embedded(take(attributes, names.PARAMETERS))
    params = given if isinstance(given, dict) else {}
    params |= {name: attributes.pop(key) for key, name in names.PARAMETER.items() if key in attributes}
    if model := take_text(attributes, names.MODEL):
        params["model"] = model
    return params


def _take_message_events(span: ForeignSpan) -> tuple[list[Message], list[dict[str, Any]]]:
    # Early versions of Pydantic AI list the events in an attribute.
    if isinstance(listed := embedded(span.attributes.get("events")), list):
        del span.attributes["events"]
        span.moments += [Moment(str(_field(e, "event.name")), 0, e) for e in listed if isinstance(e, dict)]
    if not span.moments:
        return [], []
    told = [message_of(moment) for moment in span.moments if moment.name in names.MESSAGE_EVENTS]
    choices = [message_of(moment) for moment in span.moments if moment.name == names.CHOICE_EVENT]
    span.moments = [m for m in span.moments if m.name not in (*names.MESSAGE_EVENTS, names.CHOICE_EVENT)]
    return read_messages(told, "user"), choices[:1]


def _reply(attributes: Attributes, said: list[Message], response: Any, reason: Any) -> Reply:
    message = merged("assistant", said or read_messages(response, "assistant"))
    message.tool_calls += read_calls(take(attributes, names.REPLY_CALLS))
    message.reasoning += take_text(attributes, names.REPLY_REASONING) or ""
    reason = take(attributes, names.FINISH_REASON) or reason or _stated_reason(embedded(response))
    model, reply_id = take_text(attributes, names.RESPONSE_MODEL), take_text(attributes, names.RESPONSE_ID)
    return Reply(message, model, finish_reason(reason), id=reply_id)


def _stated_reason(response: Any) -> Any:
    match response:
        case [first, *_] | {"choices": [first, *_]} | {"candidates": [first, *_]}:
            return _stated_reason(first)
        case {"finish_reason": str(reason)} | {"stop_reason": str(reason)}:
            return reason
    return None


def _field(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value

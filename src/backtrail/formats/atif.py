"""ATIF, the trajectory format of Harbor. A step there is a message, with the results that it led to."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from backtrail.formats.builder import filled, known
from backtrail.formats.dialogue import Dialogue, UntimedRun
from backtrail.formats.intake import Intake, seconds_of
from backtrail.formats.limits import embedded
from backtrail.formats.messages import read_calls, read_tools
from backtrail.jsontext import loads
from backtrail.model.events import Event
from backtrail.model.messages import Media, Message, Role, ToolCall


class _Part(msgspec.Struct):
    type: str = "text"
    text: str | None = None
    source: dict[str, Any] | None = None


class _Result(msgspec.Struct):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: list[dict[str, Any]] | None = None
    extra: dict[str, Any] | None = None


class _Observation(msgspec.Struct):
    results: list[_Result] = []


class _Metrics(msgspec.Struct):
    input_tokens: int | None = msgspec.field(name="prompt_tokens", default=None)
    output_tokens: int | None = msgspec.field(name="completion_tokens", default=None)
    cache_read_tokens: int | None = msgspec.field(name="cached_tokens", default=None)
    cost_usd: float | None = None


class _Step(msgspec.Struct):
    source: Literal["system", "user", "agent"]
    message: str | list[_Part] | None = None
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: int | None = None
    extra: dict[str, Any] | None = None


class _Agent(msgspec.Struct):
    name: str = "agent"
    version: str | None = None
    model_name: str | None = None
    tool_definitions: list[Any] | None = None
    extra: dict[str, Any] | None = None


class _Trajectory(msgspec.Struct):
    steps: list[_Step]
    agent: _Agent = msgspec.field(default_factory=_Agent)
    session_id: str | None = None
    trajectory_id: str | None = None
    subagent_trajectories: "list[_Trajectory] | None" = None


_ROLES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}
_READ_KEYS = ("steps", "agent", "session_id", "subagent_trajectories")


def read(data: msgspec.Raw, intake: Intake) -> list[list[Event]]:
    document = intake.redact(loads(data))
    trajectory = msgspec.convert(document, _Trajectory, strict=False)
    labels = {
        "name": trajectory.agent.name,
        "session_id": trajectory.session_id,
        "metadata": {key: value for key, value in document.items() if key not in _READ_KEYS},
        "source_format": "atif",
    }
    run = UntimedRun(document, labels, _first_second(trajectory))
    _add_agent(run, trajectory, run.root_id)
    return [intake.admit(run.finish(), redacted=True)]


def _first_second(trajectory: _Trajectory) -> int:
    """When it began, by which lists and statistics place it. 0 places it at its import."""
    for step in trajectory.steps:
        with suppress(ValueError):
            return int(seconds_of(step.timestamp or ""))
    return 0


def _add_agent(run: UntimedRun, trajectory: _Trajectory, parent_id: str) -> None:
    agent, span_id, answer = trajectory.agent, run.new_id(), None
    kept = known(version=agent.version, extra=agent.extra)
    run.tell("span.start", span_id, parent_id, {"name": agent.name, "kind": "agent", "attributes": kept})
    dialogue = Dialogue(run, span_id, read_tools(agent.tool_definitions))
    helpers: dict[str, list[_Trajectory]] = {}
    for helper in trajectory.subagent_trajectories or ():
        helpers.setdefault(helper.trajectory_id or "", []).append(helper)

    for step in trajectory.steps:
        message = _message(_ROLES[step.source], step.message)
        message.reasoning, message.tool_calls = step.reasoning_content or "", read_calls(step.tool_calls)
        results = step.observation.results if step.observation else []
        if step.source != "agent" or step.is_copied_context:
            dialogue.hear(message)
        elif step.llm_call_count == 0:
            results = _add_direct_calls(run, span_id, message.tool_calls, results)
            if message.text:
                dialogue.hear(Message("assistant", message.text))
        else:
            metrics = known(**msgspec.structs.asdict(step.metrics or _Metrics()))
            kept = known(timestamp=step.timestamp, extra=step.extra)
            dialogue.answer(message, step.model_name or agent.model_name, kept, metrics)
            answer = message.text or None
        for result in results:
            for ref in result.subagent_trajectory_ref or ():
                for helper in helpers.pop(str(ref.get("trajectory_id")), ()):
                    _add_agent(run, helper, span_id)
            if result.content is not None or result.source_call_id:
                dialogue.hear(_result(result))
    dialogue.close()
    for helper in (helper for alike in helpers.values() for helper in alike):
        _add_agent(run, helper, span_id)
    run.tell("span.end", span_id, parent_id, {}, answer)


def _add_direct_calls(
    run: UntimedRun, parent_id: str, calls: list[ToolCall], results: list[_Result]
) -> list[_Result]:
    """Calls that the program made with no model. Returns the results that answer none of them."""
    by_call = {result.source_call_id: _result(result) for result in results}
    for call in calls:
        ids, result = (run.new_id(), parent_id), by_call.get(call.id, Message("tool"))
        run.tell("tool.call.start", *ids, filled(name=call.name, call_id=call.id), call.arguments)
        if result.is_error:
            run.tell("tool.call.error", *ids, {"error_type": "Error"}, {"message": result.text})
        else:
            run.tell("tool.call.end", *ids, {}, embedded(result.text))
    made = {call.id for call in calls}
    return [result for result in results if result.source_call_id not in made]


def _result(result: _Result) -> Message:
    message = _message("tool", result.content)
    message.tool_call_id = result.source_call_id
    message.is_error = (result.extra or {}).get("is_error") is True
    return message


def _message(role: Role, content: str | list[_Part] | None) -> Message:
    if not isinstance(content, list):
        return Message(role, content or "")
    media = [Media(part.type, str(part.source.get("path", ""))) for part in content if part.source]
    return Message(role, "\n".join(part.text for part in content if part.text), media=media)

"""ATIF, the trajectory format of Harbor. A step there is a message, with the results that it led to."""

from contextlib import suppress
from itertools import count
from typing import Any, Literal

import msgspec

from backtrail.formats.builder import RunBuilder
from backtrail.formats.intake import Intake, digest, seconds_of
from backtrail.formats.messages import read_calls, read_tools
from backtrail.jsontext import canonical
from backtrail.model.events import Event
from backtrail.model.messages import Media, Message, Reply, Role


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


def read(document: dict[str, Any], intake: Intake) -> list[list[Event]]:
    # Redacted first, because the run's id is its hash.
    document = intake.redact(document)
    trajectory = msgspec.convert(document, _Trajectory, strict=False)
    trace_id = digest(canonical(document), 32)
    run, root = RunBuilder(trace_id[:16], trace_id), trace_id[16:]
    labels = {
        "name": trajectory.agent.name,
        "session_id": trajectory.session_id,
        "metadata": {key: value for key, value in document.items() if key not in _READ_KEYS},
        "source_format": "atif",
        # A step has at most one moment, from which no duration follows.
        "timed": False,
    }
    clock = count(_first_second(trajectory))
    run.add(next(clock), "run.start", root, None, labels)
    _AgentReader(run, clock, trajectory, root).read()
    run.add(next(clock), "run.end", root, None, {"status": "ok"})
    return [intake.admit(run.finish(), redacted=True)]


def _first_second(trajectory: _Trajectory) -> int:
    """When it began, by which lists and statistics place it. 0 places it at its import."""
    for step in trajectory.steps:
        with suppress(ValueError):
            return int(seconds_of(step.timestamp or ""))
    return 0


class _AgentReader:
    def __init__(self, run: RunBuilder, clock: "count[int]", trajectory: _Trajectory, parent_id: str) -> None:
        self._run = run
        self._clock = clock
        self._trajectory = trajectory
        self._parent_id = parent_id
        self._id = f"{next(clock):016x}"
        self._tools = list(read_tools(trajectory.agent.tool_definitions))
        self._helpers = list(trajectory.subagent_trajectories or ())
        self._sent: dict[str, Any] | None = None
        self._unsent: list[Message] = []

    def read(self) -> None:
        agent = self._trajectory.agent
        kept = _given(version=agent.version, extra=agent.extra)
        self._add("span.start", self._id, {"name": agent.name, "kind": "agent", "attributes": kept})
        reply = None
        for step in self._trajectory.steps:
            message = _message(_ROLES[step.source], step.message)
            message.reasoning, message.tool_calls = step.reasoning_content or "", read_calls(step.tool_calls)
            if step.source == "agent" and not step.is_copied_context:
                self._call_model(step, reply := message)
            else:
                self._unsent.append(message)
            for result in step.observation.results if step.observation else ():
                self._observe(result)
        for message in self._unsent:
            self._add("message", self._id, {}, message)
        self._read_helpers(self._helpers)
        self._add("span.end", self._id, {}, (reply and reply.text) or None)

    def _call_model(self, step: _Step, reply: Message) -> None:
        model = step.model_name or self._trajectory.agent.model_name
        sent = self._run.pieces("messages", self._unsent, after=self._sent)
        step_id = f"{next(self._clock):016x}"
        kept = _given(timestamp=step.timestamp, extra=step.extra)
        labels = {"name": model or "assistant", "protocol": "native", "attributes": kept}
        self._add("llm.request", step_id, labels, self._run.request(_given(model=model), sent, self._tools))
        metrics = _given(**msgspec.structs.asdict(step.metrics or _Metrics()))
        self._add("llm.response", step_id, {"body": "reply"}, Reply(reply, model), metrics)
        self._sent, self._unsent = self._run.pieces("messages", [reply], after=sent), []

    def _observe(self, result: _Result) -> None:
        named = [ref.get("trajectory_id") for ref in result.subagent_trajectory_ref or ()]
        self._read_helpers([helper for helper in self._helpers if helper.trajectory_id in named])
        if result.content is not None or result.source_call_id:
            message = _message("tool", result.content)
            message.tool_call_id = result.source_call_id
            message.is_error = (result.extra or {}).get("is_error") is True
            self._unsent.append(message)

    def _read_helpers(self, helpers: list[_Trajectory]) -> None:
        self._helpers = [helper for helper in self._helpers if helper not in helpers]
        for helper in helpers:
            _AgentReader(self._run, self._clock, helper, self._id).read()

    def _add(
        self, type: str, span_id: str, attrs: dict[str, Any], body: Any = None, metrics: Any = None
    ) -> None:
        parent_id = self._parent_id if span_id == self._id else self._id
        self._run.add(next(self._clock), type, span_id, parent_id, attrs, body, metrics)


def _message(role: Role, content: str | list[_Part] | None) -> Message:
    if not isinstance(content, list):
        return Message(role, content or "")
    media = [Media(part.type, str(part.source.get("path", ""))) for part in content if part.source]
    return Message(role, "\n".join(part.text for part in content if part.text), media=media)


def _given(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}

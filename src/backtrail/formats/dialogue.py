"""A run that is told as a list of messages, with no times: a transcript or a trajectory."""

from collections.abc import Iterable
from itertools import count
from typing import Any

from backtrail.formats.builder import Json, RunBuilder, filled
from backtrail.formats.intake import digest
from backtrail.jsontext import canonical
from backtrail.model.events import Event
from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.model.pieces import reference


class UntimedRun(RunBuilder):
    """Its events are a second apart, which only keeps their order."""

    def __init__(self, document: Json, labels: Json, first_second: int = 0) -> None:
        """`document` must be redacted already: the run's id is its hash."""
        trace_id = digest(canonical(document), 32)
        super().__init__(trace_id[:16], trace_id)
        self.root_id = trace_id[16:]
        self._clock, self._ids = count(first_second), count(1)
        self.tell("run.start", self.root_id, None, labels | {"origin": "imported", "timed": False})

    def new_id(self) -> str:
        return f"{next(self._ids):016x}"

    def tell(self, type: str, span_id: str, parent_id: str | None, attrs: Json, *content: Any) -> None:
        """`content` is the body, and perhaps the metrics."""
        self.add(next(self._clock), type, span_id, parent_id, attrs, *content)

    def finish(self) -> list[Event]:
        self.tell("run.end", self.root_id, None, {"status": "ok"})
        return super().finish()


class Dialogue:
    """One agent's messages. Each of its model calls was sent all that came before."""

    def __init__(self, run: UntimedRun, span_id: str, tools: Iterable[ToolSchema]) -> None:
        self._run = run
        self._span_id = span_id
        self._table = f"messages_{span_id}"
        self._tools = run.pieces("tools", tools)
        self._messages: list[Message] = []
        self._answered = 0

    def hear(self, message: Message) -> None:
        self._messages.append(message)

    def answer(self, reply: Message, model: str | None, kept: Json, metrics: Json) -> None:
        """Add the model call that gave `reply`. `kept` is whatever else is known of it."""
        run, ids = self._run, (self._run.new_id(), self._span_id)
        labels = {"name": reply.name or model or "assistant", "protocol": "native"} | filled(attributes=kept)
        sent = reference(self._table, [[0, len(self._messages)]])
        run.tell("llm.request", *ids, labels, run.request(filled(model=model), sent, self._tools))
        run.tell("llm.response", *ids, {"body": "reply"}, Reply(reply, model), metrics)
        self.hear(reply)
        self._answered = len(self._messages)

    def close(self) -> None:
        for message in self._messages[self._answered :]:
            self._run.tell("message", self._span_id, None, {}, message)
        self._run.tell("content", self._span_id, None, {"table": self._table, "first": 0}, self._messages)

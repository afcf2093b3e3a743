"""Runs written event by event, on a clock that the test moves."""

from contextlib import contextmanager

from rich.text import Text

from backtrail.assemble import assemble
from backtrail.model.events import CALL_EVENTS, HEADER_LINE, Event, as_body, encode_events
from backtrail.model.messages import Message, Reply, ToolCall
from backtrail.model.pieces import reference
from backtrail.terminal.text import changed_words

START = 1_800_000_000.0


class Story:
    def __init__(self, name="agent", *, id="a1b2c3d4e5f60718", start=START, **labels):
        self.id, self.now, self.events, self.parent = id, start, [], "0" * 16
        self.params = {}
        self._spans, self._history, self._sent, self._forgotten, self._asked = 0, [], 0, 0, []
        self.emit("run.start", attrs={"name": name, **labels})

    def emit(self, type, span_id=None, attrs=None, metrics=None, body=None):
        # Each event has a moment of its own, as on a real clock.
        self.now += 1e-6
        where = (span_id, self.parent) if span_id else (self.parent, None)
        self.events.append(
            Event(self.now, self.id, self.id * 2, *where, type, attrs or {}, metrics or {}, as_body(body))
        )

    def new_span(self):
        self._spans += 1
        return f"{self._spans:016x}"

    def wait(self, ms):
        self.now += ms / 1000

    def say(self, role, text):
        self._history.append(Message(role, text))
        return self

    def forget(self):
        """Leave all that was said so far out of later requests."""
        self._forgotten = len(self._history)
        return self

    @contextmanager
    def span(self, name, kind="span"):
        span_id, outer = self.new_span(), self.parent
        self.emit("span.start", span_id, {"name": name, "kind": kind})
        self.parent = span_id
        yield
        self.parent = outer
        self.emit("span.end", span_id)

    def model(
        self, text="", *, calls=(), name="gpt-4o", ms=100, usage=(20, 5), reasoning="", metrics=None, **end
    ):
        span_id = self.new_span()
        self.emit(
            "content", attrs={"table": "messages", "first": self._sent}, body=self._history[self._sent :]
        )
        self._sent = len(self._history)
        request = {
            "model": name,
            "messages": reference("messages", [[self._forgotten, self._sent]]),
            **self.params,
        }
        self.emit("llm.request", span_id, {"name": name, "protocol": "native"}, body=request)
        self.wait(ms)
        self._asked = [
            ToolCall(tool, args, f"{self.id}-{span_id}-{n}") for n, (tool, args) in enumerate(calls)
        ]
        message = Message("assistant", text, reasoning, list(self._asked))
        counts = dict(zip(("input_tokens", "output_tokens"), usage or (), strict=False)) | (metrics or {})
        self.emit("llm.response", span_id, {"body": "reply", **end}, counts, Reply(message))
        self._history.append(message)
        return self

    def tool(self, name, arguments=None, result=None, *, ms=50, failures=(), backoff_ms=200, **end):
        """Each of `failures` is the end labels of one attempt. With no `result`, the last one is final."""
        span_id, events = self.new_span(), CALL_EVENTS["tool"]
        self.last_step = span_id
        for attempt, labels in enumerate([*failures, *[None] * (result is not None)], 1):
            if attempt > 1:
                self.emit("retry.scheduled", span_id, {"attempt": attempt - 1}, {"backoff_ms": backoff_ms})
                self.wait(backoff_ms)
            self.emit(events.start, span_id, {"name": name, "attempt": attempt}, body=arguments)
            self.wait(ms)
            if labels:
                self.emit(events.error, span_id, labels, body={"message": "no answer in time"})
            else:
                self.emit(events.end, span_id, end, body=result)
        return self.answer(name, arguments, result)

    def answer(self, name, arguments, result):
        """Send a result back to the model, if it asked for the call."""
        if asked := next((c for c in self._asked if (c.name, c.arguments) == (name, arguments)), None):
            self._asked.remove(asked)
            text = result if isinstance(result, str) else bytes(as_body(result)).decode()
            self._history.append(Message("tool", text, tool_call_id=asked.id))
        return self

    def end(self, status="ok", **labels):
        self.emit("run.end", attrs={"status": status, **labels})
        return self

    def run(self):
        return assemble(self.events)

    def save(self, path):
        path.write_bytes(HEADER_LINE + encode_events(self.events))
        return path

    def store(self, project):
        with project.workspace() as workspace:
            workspace.add(self.events)
        return self


TIMEOUT = {"status": "timeout", "error_type": "StepTimeout", "injected": "timeout"}
ROUTE = {"origin": "台北", "stops": ["九份", "十分"]}


def trip(attempts=3, timeout_ms=2000, **labels):
    """A trip planner whose map times out until a circuit opens and a fallback answers."""
    story = Story("plan_trip", faults=["map.route:timeout=0.9"], **{"seed": 7} | labels)
    story.say("system", "You plan day trips.").say("user", "請幫我規劃台北到九份的一日遊")
    with story.span("plan_trip", "agent"):
        story.model("先查天氣。", calls=[("weather.get", {"city": "台北"})], ms=400)
        story.tool("weather.get", {"city": "台北"}, {"sky": "晴", "celsius": 24})
        with story.span("choose route"):
            story.tool("map.route", ROUTE, ms=timeout_ms, failures=[TIMEOUT] * attempts)
            step = story.last_step
            story.emit("circuit.open", step, {"reason": f"{attempts} failures in a row"}, {"open_ms": 30_000})
            story.emit("degrade.used", step, {"reason": "timeout", "fallback": "estimate"}, body={"km": 40})
            story.emit(
                "decision", attrs={"reason": "road is closed", "chosen": "train", "alternatives": ["bus"]}
            )
        story.model("早上搭火車到瑞芳，再轉公車上九份。", ms=900, metrics={"first_token_ms": 210})
    story.emit("score", attrs={"name": "helpful", "value": 0.8, "comment": "a little short"})
    return story.end()


def marked_changes(pieces):
    """A word diff as the terminal prints it, without colour."""
    return Text.assemble(*changed_words(pieces)).plain

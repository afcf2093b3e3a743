"""The start and the end of a run."""

import random
import time
from typing import Any

from backtrail.model.events import NO_BODY
from backtrail.record import environment, failures, randomness
from backtrail.record.content import Content
from backtrail.record.outer_trace import outer_trace
from backtrail.record.recorder import Recorder, RunAddress
from backtrail.record.spans import Span
from backtrail.settings import Settings

_NOTHING: dict[str, Any] = {}


def start_run(
    settings: Settings, content: Content, labels: dict[str, Any], address: RunAddress | None = None
) -> Recorder:
    """Open a run. `labels` holds its name, origin, tags, command and so on."""
    outer = None if address else outer_trace()
    address = address or (RunAddress(trace_id=outer.trace_id) if outer else RunAddress())
    recorder = Recorder(settings, content, address, main=True)
    if content.mode == "none" and "command" in labels:
        # Its arguments are often the user's question, and only a replay needs them.
        labels = labels | {"command": labels["command"][:1]}
    try:
        kept = content.labels(labels) | ({"parent_span_id": outer.span_id} if outer else {})
        kept["utc_offset_s"] = time.localtime().tm_gmtoff
        recorder.note("run.start", kept | content.rules())
    except Exception as error:
        recorder.swallow(error)
    return recorder


def end_run(recorder: Recorder, error: BaseException | None = None, **attrs: Any) -> None:
    """Close a run that `error`, if any, ended. `attrs` can set its `status` and `reason` outright."""
    note_end(recorder, error, **attrs)
    recorder.close()


def note_end(recorder: Recorder, error: BaseException | None = None, **attrs: Any) -> None:
    """Write the run's end, and leave its journal open for scores."""
    try:
        # A stream that nobody has begun to read may be the agent's result, and outlives its run.
        recorder.close_streams(begun_only=True)
        outcome, body = {"status": "ok", "reason": "completed"}, NO_BODY
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            outcome, body = failures.describe(error, recorder.content)
            outcome |= {
                "status": "paused" if failures.is_pause(error) else "failed",
                "reason": outcome["error_type"],
            }
        recorder.emit("run.end", recorder.address.span_id, None, outcome | attrs, dict(recorder.totals), body)
    except Exception as bug:
        recorder.swallow(bug)


def note_agent_end(recorder: Recorder, error: BaseException | None, random_state: randomness.State) -> None:
    """`note_end` for one call of an agent, which began with `random` in `random_state`."""
    # The state does not compress, and would be most of the size of a small run that never draws.
    if random.getstate() != random_state:
        randomness.keep_state(recorder, random_state)
    note_end(recorder, error, **environment.describe(recorder.content))


class AgentRun(Span):
    """An outermost agent's span, which ends its own run."""

    def begin(self) -> None:
        self._random_state = random.getstate()
        super().begin()

    def end(self, result: Any = None, attrs: dict[str, Any] = _NOTHING) -> None:
        super().end(result, attrs)
        self._end_run(None)

    def fail(self, error: BaseException, items: list[Any] | None = None) -> None:
        super().fail(error, items)
        self._end_run(error)

    def _end_run(self, error: BaseException | None) -> None:
        note_agent_end(self._recorder, error, self._random_state)
        self._recorder.close()

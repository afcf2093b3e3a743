"""The start and the end of a run."""

from typing import Any

from backtrail.model.events import NO_BODY
from backtrail.record import failures
from backtrail.record.content import Content
from backtrail.record.recorder import Recorder, RunAddress
from backtrail.record.spans import Span
from backtrail.settings import Settings


def start_run(
    settings: Settings, content: Content, labels: dict[str, Any], address: RunAddress | None = None
) -> Recorder:
    """Open a run. `labels` holds its name, origin, tags, command and so on."""
    recorder = Recorder(settings, content, address or RunAddress(), main=True)
    try:
        rules = {"content": content.mode, "redaction": content.redactor.describe()}
        recorder.note("run.start", content.labels(labels) | rules)
    except Exception as error:
        recorder.swallow(error)
    return recorder


def end_run(recorder: Recorder, error: BaseException | None = None, **attrs: Any) -> None:
    """Close a run that `error`, if any, ended. `attrs` can set its `status` and `reason` outright."""
    try:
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
    recorder.close()


class AgentRun(Span):
    """An outermost agent's span, which ends its own run."""

    def end(self, result: Any = None, attrs: dict[str, Any] = {}) -> None:  # noqa: B006
        super().end(result, attrs)
        end_run(self.scope.recorder)

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        end_run(self.scope.recorder, error)

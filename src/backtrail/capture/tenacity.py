"""tenacity, and stamina, which runs on tenacity's loop: their retries become attempts of one step."""

from functools import partial
from types import ModuleType
from typing import Any

from backtrail.capture.patching import Function, patch
from backtrail.model.events import CALL_EVENTS
from backtrail.record import failures
from backtrail.record.context import enclosing_scope
from backtrail.record.retries import about_to_repeat, note_retry
from backtrail.record.seam import last_failed

_AFTER_WAIT = "_backtrail_after_wait"
_FAILED_BEFORE = "_backtrail_failed_before"


def install(tenacity: ModuleType) -> None:
    # Each of tenacity's loops, sync and async, calls this before and after every try.
    @patch(tenacity.BaseRetrying, "_begin_iter")
    def _(begin_iteration: Function) -> Function:
        def begin(retrying: Any, state: Any) -> None:
            if state.outcome is None:
                vars(state)[_FAILED_BEFORE] = _latest_failure()
                if start_attempt := vars(state).pop(_AFTER_WAIT, None):
                    start_attempt()
            begin_iteration(retrying, state)

        return begin

    # And this once it has decided to retry, before it waits.
    @patch(tenacity.RetryCallState, "prepare_for_next_attempt")
    def _(prepare: Function) -> Function:
        def note_and_prepare(state: Any) -> None:
            if state.outcome is not None and state.outcome.failed:
                _note_retry(state, state.outcome.exception())
            prepare(state)

        return note_and_prepare


def _latest_failure() -> tuple[str, int] | None:
    failed = last_failed.get()
    return (failed.scope.span_id, failed.attempt) if failed else None


def _note_retry(state: Any, error: BaseException) -> None:
    if (failed := last_failed.get()) and _latest_failure() != vars(state).get(_FAILED_BEFORE):
        note_retry(failed.scope, failed.attempt, error, state.upcoming_sleep, library="tenacity")
        about_to_repeat.set(failed)
        return
    scope = enclosing_scope()
    if scope is None or scope.within is None or scope.step_id is None or scope.transporting:
        return
    # The loop is inside the step's own function, so its tries never pass the seam.
    recorder, events, attempt = scope.recorder, CALL_EVENTS[scope.within], state.attempt_number
    try:
        attrs, body = failures.describe(error, recorder.content)
        recorder.emit(events.error, scope.step_id, attrs=attrs, body=body)
        note_retry(scope, attempt, error, state.upcoming_sleep, inner_library="tenacity")
        following = {"attempt": attempt + 1, "unasked": True}
        vars(state)[_AFTER_WAIT] = partial(recorder.emit, events.start, scope.step_id, attrs=following)
    except Exception as bug:
        recorder.swallow(bug)

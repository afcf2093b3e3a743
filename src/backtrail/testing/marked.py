"""Records or replays the body of a test, for the pytest plugin."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backtrail.capture import install_hooks
from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.run import Run
from backtrail.record import context, environment, process
from backtrail.record.runs import end_run, start_run
from backtrail.replay.halting import STOP_EVENT
from backtrail.replay.in_process import replaying
from backtrail.replay.plan import Plan
from backtrail.replay.rerun import check_replayable
from backtrail.replay.scratch import read_journals, scratch_settings
from backtrail.replay.swapping import swapped
from backtrail.settings import Settings
from backtrail.testing.explaining import current_settings, explain
from backtrail.testing.recordings import read_recording, recording_of
from backtrail.workspace.building import build

__tracebackhide__ = True


class Watch:
    """One test's run."""

    def __init__(self) -> None:
        self.settings = current_settings()
        self.run: Run | None = None
        """Set when the body has ended. If the body left its recording, it is the recording."""
        self._open: tuple[Settings, str] | None = None

    def so_far(self) -> Run:
        """The run, as if it had ended now."""
        if self._open is None:
            if self.run is None:
                raise BacktrailError("Only the body of a test is recorded, and it has not begun.")
            return self.run
        events = read_journals(*self._open).events
        return build([*events, _as_success(events[-1])], self.settings)

    @contextmanager
    def recording(self, name: str) -> Iterator[None]:
        """The calls are made for real. Nothing goes to the data folder."""
        install_hooks()
        with scratch_settings(self.settings) as scratch:
            active = process.Process(scratch, {})
            recorder, error = start_run(scratch, active.content, {"name": name}), None
            active.join(recorder.address)
            scope = active.root_scope()
            try:
                with (
                    swapped(process, "active", active),
                    swapped(context, "fallback", active.root_scope),
                    context.using(scope),
                    self._opened(),
                ):
                    yield
            except BaseException as raised:
                error = raised
                raise
            finally:
                scope.recorder.close_streams(begun_only=False)
                scope.recorder.close()
                end_run(recorder, error, **environment.describe(recorder.content))
                self.run = read_journals(scratch, recorder.address.run_id)

    @contextmanager
    def replaying(self, path: Path, plan: Plan) -> Iterator[None]:
        """Raises `Diverged` if the body leaves the recording, and otherwise lets its own failure pass."""
        replay, recorded = None, read_recording(path)
        try:
            with replaying(recorded, plan, self.settings) as replay, self._opened():
                yield
        except BaseException as error:
            # A test that fails by itself also ends otherwise than recorded, which is no news.
            if replay is None or not isinstance(error, Exception) or not _has_stopped(replay.run):
                raise
        finally:
            self.run = replay.run if replay else None
        if replay.verdict.verdict != "faithful":
            self.run = recorded
            raise Diverged(str(replay.verdict)) from None

    def save(self, path: Path, project: Path, plan: Plan) -> None:
        assert self.run is not None
        check_replayable(self.run, (*plan.live_tools, *self.settings.live_tools))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(recording_of(self.run, project))

    def why(self, failure: BaseException | None) -> str:
        """What `backtrail why` says of the run. The test's own failed assertion is no part of that."""
        if self.run is None:
            return ""
        events = self.run.events
        if isinstance(failure, AssertionError) or not isinstance(failure, Exception):
            events = [_as_success(event) if event.type == "run.end" else event for event in events]
        return explain(build(events, self.settings), self.settings)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        assert process.active is not None
        self._open = process.active.settings, process.active.root_scope().recorder.address.run_id
        try:
            yield
        finally:
            self._open = None


class Diverged(Exception):
    """The body of a test left its recording."""


def _has_stopped(run: Run) -> bool:
    return any(note.type == STOP_EVENT for note in run.notes)


def _as_success(end: Event) -> Event:
    return Event(end.ts, end.run_id, end.trace_id, end.span_id, None, "run.end", {"status": "ok"})

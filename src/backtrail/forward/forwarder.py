"""Moves each destination's cursor through the store."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from backtrail.errors import BacktrailError
from backtrail.forward.cursor import Cursor
from backtrail.forward.destinations import Destination, destinations_of
from backtrail.forward.news import FORWARDED, completed_by
from backtrail.model.events import Event, read_events
from backtrail.record.guard import warn_once
from backtrail.store.base import StoreUnavailableError
from backtrail.store.segments import Stored

if TYPE_CHECKING:
    from backtrail.formats.traces.span import ForeignSpan
    from backtrail.workspace import Workspace

_MAX_BACKOFF_S = 30
_MAX_RETRY_AFTER_S = 600


class Forwarder:
    def __init__(self, workspace: "Workspace") -> None:
        self._feeds = [_Feed(workspace, destination) for destination in destinations_of(workspace.settings)]

    def run_once(self) -> bool:
        """Send what is new, and say whether all of it went. A destination that failed is left to rest."""
        return all([feed.catch_up() for feed in self._feeds])  # noqa: C419

    def is_held_back(self) -> bool:
        """Whether runs of this data folder must still wait their turn. If it left, nobody might send them."""
        return any(feed.is_held_back() for feed in self._feeds)


class _Feed:
    def __init__(self, workspace: "Workspace", destination: Destination) -> None:
        self._workspace = workspace
        self._destination = destination
        self._failures = 0
        self._resting_until = 0.0

    def catch_up(self) -> bool:
        if time.monotonic() < self._resting_until:
            return False
        try:
            self._send_changes()
        except Exception as error:
            self._rest(error)
            return False
        self._failures = 0
        return True

    def is_held_back(self) -> bool:
        return Cursor(self._workspace.store, self._destination.cursor).is_held_back(self._workspace.member)

    def _send_changes(self) -> None:
        workspace, destination = self._workspace, self._destination
        cursor = Cursor(workspace.store, destination.cursor)
        workspace.fold()
        if not (self._is_mine() and cursor.waiting(limit=1)):
            return
        from backtrail.forward.sender import Sender
        from backtrail.workspace.turns import turn

        # `serve` and a program's helper may both be forwarding.
        taking_turn = turn(workspace.settings.home_path, destination.cursor.replace(":", "-"), wait=False)
        with taking_turn as has_turn, closing(Sender(destination)) as sender:
            while has_turn and self._is_mine() and (segments := cursor.waiting()):
                if refused := sender.deliver(self._spans(segments)):
                    warn_once(f"{destination.label} refused {refused} of the spans sent to it.")
                cursor.move_past(segments[-1])

    def _is_mine(self) -> bool:
        """Of several servers on one store, only one sends to a destination."""
        return self._workspace.store.leads(self._workspace.member, self._destination.cursor)

    def _spans(self, segments: list[Stored]) -> Iterator["ForeignSpan"]:
        from backtrail.formats.intake import MALFORMED
        from backtrail.formats.traces.outgoing import spans_of

        by_run: dict[str, list[Event]] = defaultdict(list)
        for segment in segments:
            by_run[segment.run_id] += read_events(segment.lines.split(b"\n"), [])
        for run_id, new in by_run.items():
            try:
                run = self._workspace.get(run_id)
            except StoreUnavailableError:
                raise
            except BacktrailError:
                continue  # It was deleted meanwhile, or is damaged, and must not hold up the others.
            if run.origin in FORWARDED:
                try:
                    yield from spans_of(run, self._workspace.diagnose, completed_by(new, run))
                except MALFORMED as error:
                    warn_once(f"run {run_id} is malformed ({type(error).__name__}), and is not forwarded.")

    def _rest(self, error: Exception) -> None:
        self._failures += 1
        backoff_s = min(2.0 ** min(self._failures - 1, 10), _MAX_BACKOFF_S) * random.uniform(0.5, 1)
        asked_s = min(getattr(error, "retry_after_s", 0), _MAX_RETRY_AFTER_S)
        self._resting_until = time.monotonic() + max(backoff_s, asked_s)
        warn_once(f"cannot forward to {self._destination.label}: {error}. The runs wait in the store.")

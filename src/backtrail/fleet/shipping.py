"""Sends a machine's runs to the server: at least once, and the server keeps each event once."""

import random
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from backtrail.errors import BacktrailError
from backtrail.fleet import wire
from backtrail.fleet.client import INGEST_TOKEN, Client, ServerError, checked_address
from backtrail.fleet.outbox import Outbox
from backtrail.model.events import encode_events
from backtrail.model.formatting import count
from backtrail.record.losses import lost_calls
from backtrail.store.base import StoreUnwritableError
from backtrail.store.segments import Stored, events_of
from backtrail.workspace import Workspace
from backtrail.workspace.turns import turn

_MAX_REST_S = 30
_TIDY_EVERY_S = 30


class Outcome(msgspec.Struct):
    """Of one pass."""

    runs: int = 0
    """Those of which something was delivered."""
    events: int = 0
    lost_events: int = 0
    """Too large to ship, or rejected by the server. Their runs have a gap there."""
    waiting_runs: int = 0
    dropped_runs: int = 0
    """At the cap, since the folder was made."""
    lost_calls: int = 0
    """To a full disk, since the folder was made."""
    error: str | None = None
    """Why something still waits."""


class Shipper:
    def __init__(self, workspace: Workspace, warn: Callable[[str], None]) -> None:
        if workspace.settings.store:
            raise BacktrailError("A machine that ships keeps its runs in SQLite. Unset BACKTRAIL_STORE here.")
        self._workspace = workspace
        self._warn = warn
        self._home = workspace.settings.home_path
        self._address = checked_address(workspace.settings.server)
        self._outbox = Outbox(workspace, self._address)
        self._client: Client | None = None
        self._failures = 0
        self._resting_until = self._tidy_at = 0.0

    def close(self) -> None:
        if self._client:
            self._client.close()

    def keep_up(self) -> None:
        """A pass, for a caller that comes back often. After a failure, the server is left to rest."""
        if time.monotonic() < self._resting_until:
            self._workspace.fold()
        elif error := self.ship().error:
            self._failures += 1
            rest_s = min(2.0 ** min(self._failures, 10), _MAX_REST_S) * random.uniform(0.5, 1)
            self._resting_until = time.monotonic() + rest_s
            self._warn(f"{error} The runs wait on disk.")
        else:
            self._failures = 0

    def ship(self, *, again: bool = False) -> Outcome:
        """Send all that waits or, with `again`, all that the folder still holds."""
        outcome = Outcome()
        if not self._home.exists():
            return outcome
        # One shipper may not drop a run that another is sending.
        with turn(self._home, "ship"):
            self._outbox.begin(again=again)
            try:
                self._workspace.fold()
            except StoreUnwritableError as error:
                # What is stored can still go, and deleting it afterwards may be what frees the disk.
                outcome.error = str(error)
            try:
                self._send(outcome)
            except ServerError as error:
                outcome.error = str(error)
            if self._workspace.settings.ship:
                self._make_room(failed=bool(outcome.error))
            outcome.waiting_runs = self._outbox.waiting_runs()
            outcome.dropped_runs, outcome.lost_calls = self._outbox.dropped_runs(), lost_calls(self._home)
        if outcome.lost_events:
            self._warn(f"{count(outcome.lost_events, 'event')} could not be shipped: too large, or invalid.")
        return outcome

    def _send(self, outcome: Outcome) -> None:
        sender = wire.Sender(wire.folder_tag(self._home), self._outbox.dropped_runs(), lost_calls(self._home))
        run_ids: set[str] = set()
        for segments in self._outbox.unshipped():
            for batch in _batches(_lines(segments, outcome)):
                # Kept between passes: making one loads every certificate of the system.
                self._client = self._client or Client(self._address, INGEST_TOKEN)
                receipt = self._client.ship(batch, sender)
                outcome.events += receipt.events
                outcome.lost_events += receipt.rejected
            run_ids.update(segment.run_id for segment in segments)
            outcome.runs = len(run_ids)

    def _make_room(self, *, failed: bool) -> None:
        if failed and (dropped := self._outbox.enforce_cap()):
            self._warn(f"{count(dropped, 'run')} dropped unshipped, to stay within max_unshipped_mb.")
        if time.monotonic() > self._tidy_at:
            self._outbox.remove_shipped()
            self._tidy_at = time.monotonic() + _TIDY_EVERY_S


def _lines(segments: Iterable[Stored], outcome: Outcome) -> Iterator[bytes]:
    for segment in segments:
        for event in events_of([segment])[0]:
            line = encode_events([event])
            if len(line) > wire.BATCH_BYTES and not wire.is_one_event(line):
                outcome.lost_events += 1
                line = encode_events([wire.gap_for(event)])
            yield line


def _batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size_bytes = 0
    for line in lines:
        if batch and size_bytes + len(line) > wire.BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
        batch.append(line)
        size_bytes += len(line)
    if batch:
        yield batch

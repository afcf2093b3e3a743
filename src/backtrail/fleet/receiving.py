"""The server's side of shipping. What arrives is checked and redacted like anything from outside."""

from collections.abc import Collection, Iterator
from itertools import chain

import msgspec

from backtrail.errors import BacktrailError
from backtrail.fleet import wire
from backtrail.formats.intake import MALFORMED, Intake
from backtrail.formats.limits import TooLargeError
from backtrail.formats.recordings import checked_events
from backtrail.model.events import Event, check_header
from backtrail.record.content import Content
from backtrail.store.interface import Store
from backtrail.store.machine import machine_id
from backtrail.store.segments import ANNOTATIONS
from backtrail.workspace import Workspace

_KEPT_ORIGINS = ("fork", "eval", "replay", "chaos")
"""They say how a run is listed and counted, and give it no trust."""
_LOST_BY = "lost by "


class Dock:
    """Holds nothing that a restart, or another server on the same store, would miss."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._content = Content(workspace.settings)

    def receive(self, shipment: bytes, sender: wire.Sender) -> wire.Receipt:
        """Store a shipment durably. A bad event becomes a gap in its run, and holds up no other."""
        workspace = self._workspace
        if sender.folder and sender.folder == wire.folder_tag(workspace.settings.home_path):
            # The sender would go on to delete its copy, which is the only one.
            raise BacktrailError(
                "The server uses the sender's own data folder. Give it its own BACKTRAIL_HOME."
            )
        lines = _event_lines(shipment)
        rejected: list[str] = []
        intake = Intake(self._content, "received", lambda place, _: rejected.append(place))
        runs: dict[str, list[Event]] = {}
        for event in checked_events(enumerate(lines), intake):
            runs.setdefault(event.run_id, []).append(event)
        for run_id in self._recorded_here(runs):
            runs[run_id] = [event for event in runs[run_id] if event.type in ANNOTATIONS]
        workspace.receive(chain.from_iterable(_admitted(events, intake) for events in runs.values()))
        _note_losses(workspace.store, sender)
        return wire.Receipt(len(lines) - len(rejected), len(rejected))

    def _recorded_here(self, run_ids: Collection[str]) -> set[str]:
        own = machine_id(self._workspace.settings.home_path, create=False)
        segments = self._workspace.store.outline(run_ids) if own else ()
        return {segment.run_id for segment in segments if segment.machine == own and not segment.keys}


def losses(store: Store) -> wire.Sender:
    """The sum of what all machines have reported."""
    senders = [msgspec.json.decode(said, type=wire.Sender) for said in store.states_under(_LOST_BY).values()]
    return wire.Sender("", sum(s.dropped_runs for s in senders), sum(s.lost_calls for s in senders))


def _note_losses(store: Store, sender: wire.Sender) -> None:
    key, report = _LOST_BY + sender.folder, msgspec.json.encode(sender).decode()
    if (sender.dropped_runs or sender.lost_calls) and store.state(key) != report:
        store.set_state(key, report)


def _event_lines(shipment: bytes) -> list[bytes]:
    header, _, rest = shipment.partition(b"\n")
    check_header(header, "The shipment")
    if len(rest) > wire.BATCH_BYTES and not wire.is_one_event(rest):
        raise TooLargeError(f"A shipment holds at most {wire.BATCH_BYTES:,} bytes, or one large event.")
    return [line for line in rest.split(b"\n") if line]


def _admitted(events: list[Event], intake: Intake) -> Iterator[Event]:
    try:
        admitted = intake.admit(events)
    except MALFORMED as error:
        for event in events:
            intake.report(event.run_id, str(error))
        admitted = [wire.gap_for(events[-1], len(events))]
    for event in admitted:
        if event.type == "run.start" and event.attrs.get("original_origin") in _KEPT_ORIGINS:
            event.attrs["origin"] = event.attrs.pop("original_origin")
        yield event

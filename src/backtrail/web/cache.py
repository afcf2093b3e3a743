"""The runs that people have open, kept assembled until their events change."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.findings import Diagnosis

if TYPE_CHECKING:
    from backtrail.web.opened import OpenedRun
    from backtrail.workspace import Workspace

_MAX_RUNS = 32
_MAX_EVENTS = 400_000
_SLOW_FROM_EVENTS = 20_000
_PREVIEW_EVENTS = 600


@dataclass
class _Slot:
    opened: "OpenedRun | None" = None
    events: list[Event] = field(default_factory=list)
    """What `opened` was made from, as the store gave it."""
    building: threading.Lock = field(default_factory=threading.Lock)


class RunCache:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._slots: OrderedDict[tuple[str, str], _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def open(self, run_id: str, language: str = "en", *, may_preview: bool = False) -> "OpenedRun":
        """With `may_preview`, a very long run that is not at hand gives only its first events, at once."""
        workspace = self._workspace
        # Taken before the events are read, so that a run which grows meanwhile is read again.
        version = self.version(run_id)
        slot = self._slot((run_id, language))
        events = workspace.events(run_id) if may_preview and slot.opened is None else []
        if len(events) >= _SLOW_FROM_EVENTS and (preview := self._preview(events)):
            return preview
        with slot.building:
            if slot.opened is None or slot.opened.version != version:
                events = events or workspace.events(run_id)
                slot.opened, slot.events = self._updated(slot, events, version, language), events
            opened = slot.opened
        self._trim()
        return opened

    def version(self, run_id: str) -> str:
        return str(self._workspace.version(run_id))

    def _updated(self, slot: _Slot, events: list[Event], version: str, language: str) -> "OpenedRun":
        """A long run that has gained only scores is not put together and diagnosed again."""
        from backtrail.web.opened import OpenedRun

        workspace, is_long = self._workspace, len(slot.events) >= _SLOW_FROM_EVENTS
        if slot.opened and is_long and (added := _scores_added(slot.events, events)):
            return slot.opened.with_scores(workspace.build(added).scores, version)
        run = workspace.build(events)
        return OpenedRun(run, workspace.diagnose(run, language), workspace.settings, version)

    def _preview(self, events: list[Event]) -> "OpenedRun | None":
        from backtrail.web.opened import OpenedRun

        try:
            run = self._workspace.build(sorted(events, key=attrgetter("ts"))[:_PREVIEW_EVENTS])
        except BacktrailError:
            return None
        return OpenedRun(run, Diagnosis(), self._workspace.settings, "preview", unread_events=len(events))

    def _slot(self, key: tuple[str, str]) -> _Slot:
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            return slot

    def _trim(self) -> None:
        """The run that was opened last stays, however long it is."""
        with self._lock:
            sizes = [len(slot.events) for slot in self._slots.values()]
            while len(sizes) > 1 and (len(sizes) > _MAX_RUNS or sum(sizes) > _MAX_EVENTS):
                self._slots.popitem(last=False)
                del sizes[0]


def _scores_added(before: list[Event], after: list[Event]) -> list[Event]:
    """Nothing, if anything else has changed."""
    known = {event.ts for event in before if event.type == "score"}
    added, rest = list[Event](), list[Event]()
    for event in after:
        (added if event.type == "score" and event.ts not in known else rest).append(event)
    return added if rest == before else []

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
    building: threading.Lock = field(default_factory=threading.Lock)


class RunCache:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def open(self, run_id: str, *, may_preview: bool = False) -> "OpenedRun":
        """With `may_preview`, a very long run that is not at hand gives only its first events, at once."""
        from backtrail.web.opened import OpenedRun

        workspace = self._workspace
        # Taken before the events are read, so that a run which grows meanwhile is read again.
        version = self.version(run_id)
        slot = self._slot(run_id)
        events = workspace.events(run_id) if may_preview and slot.opened is None else []
        if len(events) >= _SLOW_FROM_EVENTS and (preview := self._preview(events)):
            return preview
        with slot.building:
            if slot.opened is None or slot.opened.version != version:
                run = workspace.build(events or workspace.events(run_id))
                slot.opened = OpenedRun(run, workspace.diagnose(run), workspace.settings, version)
            opened = slot.opened
        self._trim()
        return opened

    def version(self, run_id: str) -> str:
        return str(self._workspace.version(run_id))

    def _preview(self, events: list[Event]) -> "OpenedRun | None":
        from backtrail.web.opened import OpenedRun

        try:
            run = self._workspace.build(sorted(events, key=attrgetter("ts"))[:_PREVIEW_EVENTS])
        except BacktrailError:
            return None
        return OpenedRun(run, Diagnosis(), self._workspace.settings, "preview", unread_events=len(events))

    def _slot(self, run_id: str) -> _Slot:
        with self._lock:
            slot = self._slots.setdefault(run_id, _Slot())
            self._slots.move_to_end(run_id)
            return slot

    def _trim(self) -> None:
        """The run that was opened last stays, however long it is."""
        with self._lock:
            sizes = [len(slot.opened.run.events) if slot.opened else 0 for slot in self._slots.values()]
            while len(sizes) > 1 and (len(sizes) > _MAX_RUNS or sum(sizes) > _MAX_EVENTS):
                self._slots.popitem(last=False)
                del sizes[0]

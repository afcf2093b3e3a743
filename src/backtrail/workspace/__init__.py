"""The one way to reach runs, for the command line, the server, MCP and Python alike."""

import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec

from backtrail.errors import BacktrailError
from backtrail.model.events import Event, encode_events
from backtrail.model.findings import Diagnosis
from backtrail.model.run import REHEARSALS, Run
from backtrail.settings import Settings
from backtrail.store import folding, open_store, queries
from backtrail.store.base import (
    Added,
    Changes,
    RunQuery,
    RunSummary,
    Segment,
    SessionSummary,
    StoreUnavailableError,
)
from backtrail.store.interface import Store
from backtrail.store.machine import machine_id
from backtrail.store.segments import (
    ANNOTATIONS,
    Stored,
    events_of,
    from_events,
    from_journal,
    key_of,
    keys_in,
)
from backtrail.workspace.building import build, read_events
from backtrail.workspace.indexing import BATCH_RUNS, Indexer, Progress

_CHANGES_BYTES = 8 * 2**20
_UPKEEP_S = 10


class RunNotFoundError(BacktrailError):
    """No stored run has that id."""


def _say(message: str) -> None:
    print(f"backtrail: {message}", file=sys.stderr)


class Workspace:
    """A data folder and its store.

    One instance serves all of a process's threads. Every method blocks, so async code calls them through
    `asyncio.to_thread`. Trouble that leaves the stored runs readable is passed to `warn`, once.
    """

    def __init__(self, settings: Settings, warn: Callable[[str], None] = _say) -> None:
        self.settings = settings
        self._home = settings.home_path
        self._say = warn
        self._said: set[str] = set()
        self._opened: tuple[Store, Indexer] | None = None
        self._opening = threading.Lock()
        self._adding = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the store. Using the workspace again opens it again."""
        with self._opening:
            if self._opened:
                self._opened[0].close()
            self._opened = None

    @property
    def store(self) -> Store:
        return self._open()[0]

    @property
    def indexer(self) -> Indexer:
        return self._open()[1]

    # One run

    def load(self, ref: str) -> Run:
        """The one run that `ref` names."""
        runs = list(islice(self.load_all(ref), 2))
        if len(runs) != 1:
            raise BacktrailError(f"{ref} must hold exactly one run. Import it, then name a run by its id.")
        return runs[0]

    def load_all(self, ref: str) -> Iterator[Run]:
        """The runs that `ref` names: one for an id prefix or `last`, and each of a file's in order."""
        if os.path.isfile(ref):
            from backtrail.formats import read_file

            return map(self.build, read_file(Path(ref), self.settings))
        return iter([self.get(self.resolve(ref))])

    def get(self, run_id: str) -> Run:
        """A stored run by its whole id. Unlike `load`, it never reads a file that the text names."""
        return self.build(self.events(run_id))

    def events(self, run_id: str) -> list[Event]:
        if not (events := read_events(self._segments(run_id), self._warn)):
            raise RunNotFoundError(f"No run has the id {run_id}.")
        return events

    def build(self, events: Sequence[Event]) -> Run:
        """The priced run that some events tell of, whether or not they are stored."""
        return build(events, self.settings)

    def resolve(self, ref: str) -> str:
        """The id of the stored run that a prefix, `last` or `last~N` names."""
        if last := re.fullmatch(r"last(?:~(\d{1,9}))?", ref.strip().lower()):
            ids = self._latest(int(last[1] or 0) + 1)[int(last[1] or 0) :]
        else:
            ids = self._with_prefix(ref.strip()) or self._with_prefix(ref.strip().lower())
        if not ids:
            raise RunNotFoundError(f"No run or file matches {ref}. List the runs with `backtrail ls`.")
        if len(ids) > 1:
            raise BacktrailError(
                f"{ref} is the start of several runs: {', '.join(ids)}. Type more of the id."
            )
        return ids[0]

    def diagnose(self, run: Run) -> Diagnosis:
        """The run's findings, judged against the earlier runs of the same agent."""
        from backtrail.analysis.diagnose import diagnose

        if run.started_at is None:
            return diagnose(run, self.settings, None)
        with self._as_far_as_possible():
            earlier = [id for id, at in self.store.pending() if at < run.started_at and id != run.id]
            self.indexer.index_pending(earlier[:BATCH_RUNS][::-1])
        return diagnose(run, self.settings, self.indexer.usual(run))

    def recorded_here(self, run: Run) -> bool:
        """Whether this data folder's own journals hold every event of `run`, annotations aside.

        It rests on how the events arrived, so no label and no borrowed id can make it true.
        """
        try:
            segments = self._segments(run.id)
        except RunNotFoundError:
            return False
        machine = machine_id(self._home, create=False) or _UNSTORED
        if not (own := [segment for segment in segments if segment.machine in (machine, _UNSTORED)]):
            return False
        recorded = set(encode_events(events_of(own)[0]).splitlines())
        claimed = [event for event in run.events if event.type not in ANNOTATIONS]
        return bool(claimed) and recorded.issuperset(encode_events(claimed).splitlines())

    # Many runs

    def summaries(self, query: RunQuery) -> list[RunSummary]:
        """Newest first."""
        page = None
        with self._as_far_as_possible():
            self.fold()
            page = self.indexer.prepare_page(query)
        return [row.summary for row in (queries.listed(self.store, query) if page is None else page)]

    def sessions(self, query: RunQuery) -> list[SessionSummary]:
        """The sessions of the matching runs, the last active first. The limit counts sessions."""
        self.sync(within_s=_WAIT_S)
        return queries.sessions(self.store, query)

    # Writing

    def add(self, events: Iterable[Event]) -> Added:
        """Store redacted events of any runs, durably. Those that are stored already are left out."""
        by_run: dict[str, dict[int, Event]] = {}
        for event in events:
            by_run.setdefault(event.run_id, {}).setdefault(key_of(event), event)
        self.fold([journal for journal in folding.list_journals(self._home) if journal.run_id in by_run])
        with self._adding:
            known = self.store.outline(by_run)
            unkeyed = {segment.run_id for segment in known if not segment.keys}
            for segment in (*known, *(segment for run in self.store.read(unkeyed) for segment in run)):
                new = by_run[segment.run_id]
                for key in new.keys() & keys_in(segment):
                    del new[key]
            self.store.append([from_events(new) for new in by_run.values() if new])
        known_ids = {segment.run_id for segment in known}
        return Added(
            events=[event for new in by_run.values() for event in new.values()],
            new_run_ids=[run_id for run_id in by_run if run_id not in known_ids],
        )

    def append(self, segments: Iterable[Segment]) -> None:
        """Store pieces of another machine's journals, durably, in any order and any number of times."""
        self.store.append([from_journal(segment) for segment in segments if segment.lines])

    def annotate(
        self,
        run_id: str,
        type: str,
        attrs: dict[str, Any] | None = None,
        body: Any = None,
        span_id: str | None = None,
    ) -> None:
        """Add an event to a stored run: a `score`, a `pin`, a `bisect.result`. It is redacted here."""
        from backtrail.jsontext import dumps
        from backtrail.record.content import Content

        events = self.events(run_id)
        root = next((event for event in events if event.type == "run.start"), events[0])
        content = Content(self.settings)
        event = Event(time.time(), run_id, root.trace_id, span_id or root.span_id, None, type)
        event.attrs, event.body = content.labels(attrs or {}), content.keep(dumps(body))
        self.store.append([from_events({key_of(event): event}, machine_id(self._home, create=True))])

    def changes(self, destination: str, limit: int = 200) -> Changes:
        """What was stored since `destination` last acknowledged: at most `limit` segments, or about 8 MB."""
        self.fold()
        position = int(self.store.state(_cursor(destination)) or 0)
        stored = self.store.stored_after(position, limit, _CHANGES_BYTES)
        segments = [Segment(s.run_id, s.source, s.offset, s.end, s.lines) for s in stored]
        return Changes(segments, stored[-1].seq if stored else position)

    def acknowledge(self, destination: str, position: int) -> None:
        if position > int(self.store.state(_cursor(destination)) or 0):
            self.store.set_state(_cursor(destination), str(position))

    # Keeping up

    def fold(self, journals: Sequence[folding.Journal] | None = None) -> None:
        """Store the new bytes of some journals, or of all."""
        journals = folding.list_journals(self._home) if journals is None else journals
        folding.fold(self._home, self.store, journals, self._warn)

    def sync(self, *, within_s: float = math.inf, progress: Progress | None = None) -> int:
        """Fold the journals and index what is new or outdated. Return how many runs there was no time for."""
        with self._as_far_as_possible():
            self.fold()
            return self.indexer.catch_up(within_s=within_s, progress=progress)
        return len(self.store.pending())

    def upkeep(self) -> bool:
        """One pass of a service's background work, of a few seconds at most. True if more is waiting."""
        journals = folding.list_journals(self._home)
        # A live run would only have to be read again, and may be as long as its process.
        live = {journal.run_id for journal in journals if journal.is_live}
        self.fold([journal for journal in journals if journal.run_id not in live])
        return bool(self.indexer.catch_up(within_s=_UPKEEP_S, skip=live))

    def _open(self) -> tuple[Store, Indexer]:
        with self._opening:
            if self._opened is None:
                store = open_store(self.settings)
                self._opened = store, Indexer(store, self.settings, self._warn)
            return self._opened

    def _segments(self, run_id: str) -> list[Stored]:
        journals = folding.list_journals(self._home, f"{run_id}.")
        with self._as_far_as_possible():
            self.fold(journals)
            journals = []
        # What the store could not take is read where it lies.
        unstored = (s for journal in journals for s in folding.read_journal(journal, 0, self._warn, []))
        segments = [from_journal(segment, _UNSTORED) for segment in unstored]
        segments += next(self.store.read([run_id]), [])
        if not segments:
            raise RunNotFoundError(f"No run has the id {run_id}.")
        return segments

    def _with_prefix(self, prefix: str) -> list[str]:
        if not prefix:
            return []
        journals = {journal.run_id for journal in folding.list_journals(self._home, prefix)}
        ids = sorted(journals.union(queries.ids_with_prefix(self.store, prefix, limit=6)))
        return [prefix] if prefix in ids else ids[:6]

    def _latest(self, count: int) -> list[str]:
        """The ids of the newest runs. Of a pending one, only the origin and the start are looked up."""
        with self._as_far_as_possible():
            self.fold()
        times = dict(queries.newest(self.store, "runs.id, runs.time", RunQuery(limit=count)))
        latest = sorted(((at, run_id) for run_id, at in times.items()), reverse=True)
        for run_id, no_later in self.store.pending():
            if len(latest) >= count and no_later < latest[count - 1][0]:
                break
            for segments in self.store.read([run_id] * (run_id not in times)):
                starts = (event for event in events_of(segments)[0] if event.type == "run.start")
                if not any(start.attrs.get("origin") in REHEARSALS for start in starts):
                    latest = sorted([*latest, (min(s.time for s in segments), run_id)], reverse=True)
        return [run_id for _, run_id in latest[:count]]

    @contextmanager
    def _as_far_as_possible(self) -> Iterator[None]:
        """A reader goes on with what is stored, if the store takes nothing more."""
        try:
            yield
        except StoreUnavailableError as error:
            self._warn(f"{error} Nothing is lost, but lists lack the newest runs until that is fixed.")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)


_UNSTORED = "unstored"
_WAIT_S = 2


def _cursor(destination: str) -> str:
    from xxhash import xxh3_64_hexdigest

    # An address can hold a credential.
    return f"cursor {xxh3_64_hexdigest(destination.encode())}"

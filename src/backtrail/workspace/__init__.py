"""The one way to reach runs, for the command line, the server, MCP and Python alike."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps
from backtrail.model.events import Event
from backtrail.model.findings import Diagnosis
from backtrail.model.run import Run
from backtrail.settings import Settings
from backtrail.store import folding, open_store, queries, tombstones
from backtrail.store.base import Added, RunQuery, RunSummary, SessionSummary
from backtrail.store.interface import ALL_RUNS, Sql, Store, Table
from backtrail.store.machine import machine_id
from backtrail.store.segments import from_events, key_of, keys_in
from backtrail.workspace.building import build, read_events
from backtrail.workspace.inbox import Inbox
from backtrail.workspace.indexing import Indexer
from backtrail.workspace.lookup import Lookup, RunNotFoundError
from backtrail.workspace.notices import Notices, Progress, say, silently
from backtrail.workspace.typed import TypedValues

if TYPE_CHECKING:
    from backtrail.analysis.stats_model import Grouping, Stats
    from backtrail.record.content import Content
    from backtrail.workspace.search import Hit

__all__ = ["RunNotFoundError", "Workspace"]

_UPKEEP_S = 10
_DERIVED_COLUMNS = r"cost|usd|priced|health|finding|labels|columns|(?<!\()\*"
"""Something that a query must hold to read what depends on prices and rules."""


class _Opened(NamedTuple):
    store: Store
    indexer: Indexer
    lookup: Lookup


class Workspace:
    """A data folder and its store.

    One instance serves all of a process's threads. Every method blocks, so async code calls them through
    `asyncio.to_thread`. Trouble that leaves the stored runs readable is passed to `warn`, once.
    """

    def __init__(
        self, settings: Settings, warn: Callable[[str], None] = say, progress: Progress = silently
    ) -> None:
        self.settings = settings
        self._home = settings.home_path
        self._notices = Notices(warn, progress)
        self.progress = progress
        self._warn = self._notices.warn
        self.typed = TypedValues(settings)
        self._opened: _Opened | None = None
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
                self._opened.store.close()
            self._opened = None

    @property
    def store(self) -> Store:
        return self._open().store

    @property
    def indexer(self) -> Indexer:
        return self._open().indexer

    @property
    def inbox(self) -> Inbox:
        return Inbox(self.settings, self.store)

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
        if not (events := read_events(self._open().lookup.segments(run_id), self._warn)):
            raise RunNotFoundError(f"No run has the id {run_id}.")
        return events

    def version(self, run_id: str) -> int:
        """A number that changes whenever the run's events do. No body is read for it."""
        segments = self._open().lookup.segments(run_id, lines=False)
        return hash(frozenset((s.source, s.offset, s.end, s.seq) for s in segments))

    def build(self, events: Sequence[Event]) -> Run:
        """The priced run that some events tell of, whether or not they are stored."""
        return build(events, self.settings)

    def resolve(self, ref: str) -> str:
        """The id of the stored run that a prefix, `last` or `last~N` names."""
        return self._open().lookup.resolve(ref)

    def diagnose(self, run: Run, language: str = "en") -> Diagnosis:
        """The run's findings, judged against the earlier runs of the same agent."""
        from backtrail.analysis.diagnosis import diagnose

        return diagnose(run, self.settings, self.indexer.usual(run) if run.started_at else None, language)

    def recorded_here(self, run: Run) -> bool:
        """Whether this data folder's own journals hold every event of `run`, annotations aside.

        It rests on how the events arrived, so no label and no borrowed id can make it true.
        """
        return self._open().lookup.recorded_here(run)

    # Many runs

    def summaries(self, query: RunQuery) -> list[RunSummary]:
        """Newest first."""
        return [row.summary for row in self.indexer.prepare_page(self._ready(query))]

    def sessions(self, query: RunQuery, *, within_s: float = 2) -> list[SessionSummary]:
        """The sessions of the matching runs, the last active first. The limit counts sessions."""
        self.sync(within_s=within_s)
        return queries.sessions(self.store, self._as_stored(query))

    def search(self, text: str, query: RunQuery) -> "list[Hit]":
        """The matching runs that hold every word and quoted phrase of `text`, newest first."""
        from backtrail.workspace.search import search

        return search(self, text, self._ready(query))

    def stats(
        self,
        query: RunQuery,
        by: "Collection[Grouping]" = (),
        *,
        slos: Sequence[str] | None = None,
        drift: bool = True,
        within_s: float = math.inf,
    ) -> "Stats":
        """Figures of the matching runs: of all, unless `query.limit` says the newest few.

        `slos` are those of the settings by default. Indexing what is new takes about `within_s` at most.
        """
        from backtrail.analysis.stats_slo import parse_slo
        from backtrail.workspace.statistics import statistics

        objectives = [parse_slo(text) for text in (self.settings.slos if slos is None else slos)]
        query = self._as_stored(query)
        unindexed = self.sync(within_s=within_s, among=queries.may_match(self.store, query))
        stats = statistics(self.store, query, by, objectives, drift)
        stats.unindexed_runs = unindexed
        return stats

    def sql(self, query: str) -> Table:
        """The result of a `SELECT` over the views in `docs/sql.md`. It can change nothing."""
        self.sync(among=Sql("1" if re.search(_DERIVED_COLUMNS, query, re.IGNORECASE) else "0"))
        return self.store.query(query)

    # Writing

    def add(self, events: Iterable[Event]) -> Added:
        """`receive`, for events that the user brings: a run that was erased may come back."""
        events = list(events)
        tombstones.allow_again(self.store, {event.run_id for event in events})
        return self._add_new(events, self.store)

    def receive(self, events: Iterable[Event]) -> Added:
        """Store redacted events of any runs, durably. During an erasure, they show once it has ended."""
        return self._add_new(events, self.inbox if self.inbox.is_needed else self.store)

    def _add_new(self, events: Iterable[Event], target: Store | Inbox) -> Added:
        by_run: dict[str, dict[int, Event]] = {}
        for event in events:
            by_run.setdefault(event.run_id, {}).setdefault(key_of(event), event)
        if own := [journal for journal in folding.list_journals(self._home) if journal.run_id in by_run]:
            self.fold(own)
        with self._adding:
            known = self.store.outline(by_run)
            unkeyed = {segment.run_id for segment in known if not segment.keys}
            for segment in (*known, *(segment for run in self.store.read(unkeyed) for segment in run)):
                new = by_run[segment.run_id]
                for key in new.keys() & keys_in(segment):
                    del new[key]
            target.append([from_events(new) for new in by_run.values() if new])
        known_ids = {segment.run_id for segment in known}
        return Added(
            events=[event for new in by_run.values() for event in new.values()],
            new_run_ids=[run_id for run_id in by_run if run_id not in known_ids],
        )

    def annotate(
        self,
        run_id: str,
        type: str,
        attrs: dict[str, Any] | None = None,
        body: Any = None,
        span_id: str | None = None,
    ) -> None:
        """Add an event to a stored run: a `score`, a `pin`, a `bisect.result`. It is redacted here."""
        events = self.events(run_id)
        root = next((event for event in events if event.type == "run.start"), events[0])
        event = Event(time.time(), run_id, root.trace_id, span_id or root.span_id, None, type)
        event.attrs, event.body = self._content.labels(attrs or {}), self._content.keep(dumps(body))
        self.store.append([from_events({key_of(event): event}, machine_id(self._home, create=True))])

    # Keeping up

    def fold(self, journals: Sequence[folding.Journal] | None = None) -> None:
        """Store the new bytes of some journals, or of all."""
        journals = folding.list_journals(self._home) if journals is None else journals
        folding.fold(self._home, self.store, journals, self._warn)
        if not self.inbox.is_needed:
            self.inbox.empty()

    def sync(self, *, within_s: float = math.inf, among: Sql = ALL_RUNS) -> int:
        """Fold the journals, and index what is new, or outdated `among` some runs.

        Return how many runs there was no time for.
        """
        with self._notices.as_far_as_possible():
            self.fold()
            return self.indexer.catch_up(self.indexer.pending(), self.indexer.outdated(among), within_s)
        return len(self.store.pending())

    @property
    def member(self) -> str:
        """What this data folder is known by, among those that use one store."""
        return machine_id(self._home, create=bool(self.settings.store))

    def share(self, run_ids: Sequence[str] | None = None) -> list[str]:
        """Of some runs, by default the pending ones, those that this data folder is to index."""
        run_ids = self.indexer.rested(self.indexer.pending()) if run_ids is None else run_ids
        return self.store.share(self.member, run_ids)

    def upkeep(self) -> bool:
        """One pass of a service's background work, of a few seconds at most. True if more is waiting."""
        from backtrail.workspace import erasure, retention

        journals = folding.list_journals(self._home)
        # A live run would only have to be read again, and may be as long as its process.
        live = {journal.run_id for journal in journals if journal.is_live}
        self.fold([journal for journal in journals if journal.run_id not in live])
        pending, outdated = (
            self.share([run_id for run_id in run_ids if run_id not in live])
            for run_ids in map(self.indexer.rested, (self.indexer.pending(), self.indexer.outdated()))
        )
        is_behind = self.indexer.catch_up(pending, outdated, _UPKEEP_S) > 0
        if self.settings.auto_prune and not is_behind:
            retention.prune_if_due(self)
        erasure.finish_erasing(self, wait=False)
        return is_behind

    def _ready(self, query: RunQuery) -> RunQuery:
        query = self._as_stored(query)
        # New rules can give any run a finding, and a list must not wait for the whole store.
        if (query.finding or query.health) and self.sync(within_s=0.1):
            self._warn("some older runs have yet to be diagnosed. `backtrail stats` brings all up to date.")
        return query

    def _as_stored(self, query: RunQuery) -> RunQuery:
        """Fold the journals, and give `query` in the store's own terms."""
        with self._notices.as_far_as_possible():
            self.fold()
        return self.typed.query(query, lambda probe: bool(self.indexer.prepare_page(probe)))

    def _open(self) -> _Opened:
        with self._opening:
            if self._opened is None:
                store = open_store(self.settings)
                indexer = Indexer(store, self.settings, self._notices)
                self._opened = _Opened(store, indexer, Lookup(self._home, store, self._notices))
            return self._opened

    @cached_property
    def _content(self) -> "Content":
        from backtrail.record.content import Content

        return Content(self.settings)

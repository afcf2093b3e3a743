"""Derives each run's rows, in the order and only as far as a reader needs them."""

import math
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from xxhash import xxh32_intdigest

from backtrail.analysis.diagnosis import RULES_VERSION, diagnose
from backtrail.analysis.intervals import percentile
from backtrail.analysis.price_list import list_version
from backtrail.analysis.pricing import models_in, settings_for
from backtrail.jsontext import canonical
from backtrail.model.findings import Diagnosis, Usual
from backtrail.model.run import REHEARSALS, Run
from backtrail.settings import Settings
from backtrail.store import queries
from backtrail.store.base import RunQuery
from backtrail.store.interface import ALL_RUNS, AnyWords, Sql, Store, all_of
from backtrail.store.segments import Stored
from backtrail.workspace.building import UnreadableRunError, build, read_events
from backtrail.workspace.notices import Notices

if TYPE_CHECKING:
    from backtrail.store.entries import Entry

ROWS_VERSION = 4
"""Raised whenever `store.entries` derives something else from the same run."""

BATCH_RUNS = 200
_USUAL_RUNS = 200
_LONG_RUN_EVENTS = 1000
_REST_PER_EVENT_S = 0.002
"""About twenty times what indexing an event takes."""
_DERIVING_SETTINGS = (
    "max_tokens",
    "max_llm_calls",
    "slow_call_s",
    "mute",
    "detectors",
)


class Indexer:
    def __init__(self, store: Store, settings: Settings, notices: Notices) -> None:
        self._store = store
        self._settings = settings
        self._notices = notices
        self._warn = notices.warn
        self._resting: dict[str, float] = {}
        self.version_for = lru_cache(maxsize=4096)(self._version_for)

    def pending(self) -> list[str]:
        """The runs that have events which their rows lack, oldest first."""
        return [run_id for run_id, _ in reversed(self._store.pending())]

    def rested(self, run_ids: Sequence[str]) -> list[str]:
        """Those that background work may index now. Each time, a run that still grows is read whole."""
        now = time.monotonic()
        self._resting = {run_id: until for run_id, until in self._resting.copy().items() if until > now}
        return [run_id for run_id in run_ids if run_id not in self._resting]

    def outdated(self, among: Sql = ALL_RUNS) -> list[str]:
        """The runs that were indexed with other prices, settings or rules, newest first."""
        stale = {version for version, models in self._store.versions() if version != self.version_for(models)}
        if not stale:
            return []
        condition = all_of([Sql(f"runs.version IN ({', '.join(map(str, stale))})"), among])
        rows = queries.select(self._store, "runs.time, runs.id", condition)
        return [run_id for _, run_id in sorted(rows, reverse=True)]

    def backlog(self) -> int:
        return len({*self.pending(), *self.outdated()})

    def catch_up(
        self, pending: Sequence[str], outdated: Sequence[str] = (), within_s: float = math.inf
    ) -> int:
        """Index some pending runs and then some outdated ones. Return how many there was no time for."""
        deadline, queued = time.monotonic() + within_s, set(pending)
        outdated = [run_id for run_id in outdated if run_id not in queued]
        work = [
            *((self._index_pending, batch) for batch in batches(pending, BATCH_RUNS)),
            *((self.index, batch[::-1]) for batch in batches(outdated, BATCH_RUNS)),
        ]
        left = len(pending) + len(outdated)
        with self._notices.progress("indexing", left) as advance:
            for index, batch in work:
                index(batch)
                advance(len(batch))
                left -= len(batch)
                if time.monotonic() > deadline:
                    break
        return left

    def prepare_page(self, query: RunQuery, words: AnyWords = ()) -> list[queries.Listed]:
        """The page that `query` asks for. No run is indexed, or indexed again, that cannot be on it."""
        with self._notices.as_far_as_possible():
            page = self._page_with_pending(query, words)
            tried: set[str] = set()
            while outdated := [
                row.summary.id
                for row in page
                if row.version != self.version_for(row.models) and row.summary.id not in tried
            ]:
                tried.update(outdated)
                self.catch_up((), outdated)
                page = queries.listed(self._store, query, words)
            return page
        return queries.listed(self._store, query, words)

    def index(self, run_ids: Sequence[str], *, diagnosed: bool = True) -> None:
        """`run_ids` is oldest first, since each run is judged against those before it.

        Without `diagnosed` they only become findable, and stay outdated.
        """
        if entries := list(self.entries(run_ids, diagnosed=diagnosed)):
            self._store.index(entries)

    def entries(self, run_ids: Sequence[str], *, diagnosed: bool = True) -> Iterator["Entry"]:
        from backtrail.store.entries import entry_of

        utc_offset_s = self._store.utc_offset_s()
        earlier: dict[str, deque[tuple[Any, ...]]] = {}
        for segments in self._store.read(run_ids):
            run, diagnosis = self.read(segments), None
            if run.status == "running" and len(run.events) > _LONG_RUN_EVENTS:
                self._resting[run.id] = time.monotonic() + len(run.events) * _REST_PER_EVENT_S
            if diagnosed:
                if run.name not in earlier:
                    earlier[run.name] = deque(self._earlier(run), maxlen=_USUAL_RUNS)
                diagnosis = self._diagnose(run, _usual(earlier[run.name]) if run.started_at else None)
            version = self.version_for(models_in(run)) if diagnosis else 0
            entry = entry_of(run, diagnosis, segments, version, utc_offset_s)
            if diagnosed and run.status in ("ok", "degraded") and run.origin not in ("fork", *REHEARSALS):
                earlier[run.name].append(_figures_of(entry.row))
            yield entry

    def read(self, segments: Sequence[Stored]) -> Run:
        """The run of these segments. One that makes no sense is listed as such, and holds up no other."""
        try:
            return build(read_events(segments, self._warn), self._settings)
        except UnreadableRunError as error:
            self._warn(str(error))
            return Run(id=segments[0].run_id, trace_id="", name="(unreadable)", status="crashed")

    def words(self, run_ids: Collection[str]) -> dict[str, set[int]]:
        from backtrail.store.words import words_in

        return {run.id: words_in(run).hashes for run in map(self.read, self._store.read(run_ids))}

    def usual(self, run: Run) -> Usual | None:
        """What the agent's runs were like before this one."""
        before = run.started_at or 0
        if pending := [(id, at) for id, at in self._store.pending() if at < before and id != run.id]:
            # Of a backlog, only the latest runs are indexed, and only the first time.
            edge = queries.newest(
                self._store, "runs.time", RunQuery(until=before, offset=BATCH_RUNS - 1, limit=1)
            )
            with self._notices.as_far_as_possible():
                self._index_pending(
                    [id for id, at in reversed(pending[:BATCH_RUNS]) if not edge or at > edge[0][0]]
                )
        return _usual(self._earlier(run))

    def _version_for(self, models: str) -> int:
        """Of all that the rows of a run of these models depend on. Never 0, which marks a failed try."""
        settings = [getattr(self._settings, name) for name in _DERIVING_SETTINGS]
        prices = [list_version(), models, settings_for(models, self._settings)] if models else []
        return xxh32_intdigest(canonical([ROWS_VERSION, RULES_VERSION, settings, prices])) or 1

    def _page_with_pending(self, query: RunQuery, words: AnyWords) -> list[queries.Listed]:
        pending, stride = self._store.pending(), BATCH_RUNS
        with self._notices.progress("indexing", len(pending)) as advance:
            while True:
                page = queries.listed(self._store, query, words)
                oldest = page[-1].time if page and len(page) == query.limit else query.since or -math.inf
                # A few are all taken, since one of them may turn out to have moved off the page.
                if not pending or (len(pending) > BATCH_RUNS and pending[0][1] < oldest):
                    return page
                for batch in batches([run_id for run_id, _ in reversed(pending[:stride])], BATCH_RUNS):
                    self._index_pending(batch)
                    advance(len(batch))
                # The page may be as long as the store, so it is looked at ever less often.
                pending, stride = pending[stride:], 2 * stride

    def _index_pending(self, run_ids: Sequence[str]) -> None:
        """Index those of the runs that nobody else has meanwhile."""
        if run_ids:
            still_pending = dict(self._store.pending(run_ids))
            self.index([run_id for run_id in run_ids if run_id in still_pending])

    def _earlier(self, run: Run) -> list[tuple[Any, ...]]:
        if run.started_at is None:
            return []
        return queries.earlier_figures(self._store, run.name, run.started_at, _USUAL_RUNS)

    def _diagnose(self, run: Run, usual: Usual | None) -> Diagnosis | None:
        try:
            return diagnose(run, self._settings, usual)
        except Exception as error:
            # A detector may be the user's own, and its fault must not hide the runs from every list.
            self._warn(f"some runs are listed without findings: {error}")
            return None


def batches(run_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (run_ids[start : start + size] for start in range(0, len(run_ids), size))


def _figures_of(row: dict[str, Any]) -> tuple[Any, ...]:
    """As `queries.earlier_figures` gives them."""
    tokens = row["input_tokens"] and row["input_tokens"] + (row["output_tokens"] or 0)
    return tokens, row["llm_calls"], row["slowest_llm_ms"]


def _usual(figures: Collection[tuple[Any, ...]]) -> Usual | None:
    if not figures:
        return None
    tokens, llm_calls, slowest_ms = (
        percentile([value for value in column if value is not None], 95)
        for column in zip(*figures, strict=True)
    )
    return Usual(runs=len(figures), tokens=tokens, llm_calls=llm_calls or 0, slowest_llm_call_ms=slowest_ms)

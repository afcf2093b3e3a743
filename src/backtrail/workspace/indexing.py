"""Derives each run's rows, in the order and only as far as a reader needs them."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from xxhash import xxh32_intdigest

from backtrail.analysis.intervals import percentile
from backtrail.analysis.price_list import list_version
from backtrail.jsontext import canonical
from backtrail.model.findings import Diagnosis, Usual
from backtrail.model.run import REHEARSALS, Run
from backtrail.settings import Settings
from backtrail.store import queries
from backtrail.store.base import RunQuery
from backtrail.store.interface import AnyWords, Store
from backtrail.store.segments import Stored
from backtrail.workspace.building import UnreadableRunError, build, read_events
from backtrail.workspace.notices import Notices

if TYPE_CHECKING:
    from backtrail.store.entries import Entry

ROWS_VERSION = 1
"""Raised whenever `store.entries` derives something else from the same run."""

BATCH_RUNS = 200
_USUAL_RUNS = 200
_DERIVING_SETTINGS = (
    "prices",
    "context_windows",
    "max_tokens",
    "max_llm_calls",
    "slow_call_s",
    "mute",
    "detectors",
)

Progress = Callable[[int, int], None]
"""Told how many runs are done, and how many there are to do."""


class Indexer:
    def __init__(self, store: Store, settings: Settings, notices: Notices) -> None:
        self._store = store
        self._settings = settings
        self._notices = notices
        self._warn = notices.warn

    @cached_property
    def version(self) -> int:
        """Of all that a run's rows depend on besides its events. Never 0, which marks a failed try."""
        from backtrail.analysis.diagnosis import RULES_VERSION

        settings = [getattr(self._settings, name) for name in _DERIVING_SETTINGS]
        return xxh32_intdigest(canonical([ROWS_VERSION, RULES_VERSION, list_version(), settings])) or 1

    def catch_up(
        self, *, within_s: float = math.inf, skip: Collection[str] = (), progress: Progress | None = None
    ) -> int:
        """Index the pending runs and then the outdated ones. Return how many there was no time for."""
        deadline = time.monotonic() + within_s
        pending = [run_id for run_id, _ in reversed(self._store.pending()) if run_id not in skip]
        queued = {*pending, *skip}
        outdated = [run_id for run_id in queries.outdated(self._store, self.version) if run_id not in queued]
        done, total = 0, len(pending) + len(outdated)
        for run_ids, index in ((pending, self.index_pending), (outdated, self.index)):
            for batch in batches(run_ids, BATCH_RUNS):
                if done and time.monotonic() > deadline:
                    return total - done
                if progress:
                    progress(done, total)
                index(batch if run_ids is pending else batch[::-1])
                done += len(batch)
        return 0

    def prepare_page(self, query: RunQuery, words: AnyWords = ()) -> list[queries.Listed]:
        """The page that `query` asks for. No run is indexed, or indexed again, that cannot be on it."""
        with self._notices.as_far_as_possible():
            page = self._page_with_pending(query, words)
            tried: set[str] = set()
            while outdated := [
                r.summary.id for r in page if r.version != self.version and r.summary.id not in tried
            ]:
                tried.update(outdated)
                for batch in batches(outdated[::-1], BATCH_RUNS):
                    self.index(batch)
                page = queries.listed(self._store, query, words)
            return page
        return queries.listed(self._store, query, words)

    def _page_with_pending(self, query: RunQuery, words: AnyWords) -> list[queries.Listed]:
        pending = self._store.pending()
        while True:
            page = queries.listed(self._store, query, words)
            oldest = page[-1].time if page and len(page) == query.limit else query.since or -math.inf
            # A few are all taken, since one of them may turn out to have moved off the page.
            if not pending or (len(pending) > BATCH_RUNS and pending[0][1] < oldest):
                return page
            self.index_pending([run_id for run_id, _ in reversed(pending[:BATCH_RUNS])])
            del pending[:BATCH_RUNS]

    def index_pending(self, run_ids: Sequence[str]) -> None:
        """Index those of the runs that nobody else has meanwhile."""
        if run_ids:
            still_pending = dict(self._store.pending(run_ids))
            self.index([run_id for run_id in run_ids if run_id in still_pending])

    def index(self, run_ids: Sequence[str]) -> None:
        """`run_ids` is oldest first, since each run is judged against those before it."""
        if entries := list(self.entries(run_ids)):
            self._store.index(entries)

    def entries(self, run_ids: Sequence[str]) -> Iterator["Entry"]:
        from backtrail.store.entries import entry_of

        utc_offset_s = self._store.utc_offset_s()
        earlier: dict[str, deque[tuple[Any, ...]]] = {}
        for segments in self._store.read(run_ids):
            run = self.read(segments)
            if run.name not in earlier:
                earlier[run.name] = deque(self._earlier(run), maxlen=_USUAL_RUNS)
            diagnosis = self._diagnose(run, _usual(earlier[run.name]) if run.started_at else None)
            entry = entry_of(run, diagnosis, segments, self.version if diagnosis else 0, utc_offset_s)
            if run.status in ("ok", "degraded") and run.origin not in ("fork", *REHEARSALS):
                tokens = entry.row["input_tokens"] and entry.row["input_tokens"] + (
                    entry.row["output_tokens"] or 0
                )
                earlier[run.name].append((tokens, entry.row["llm_calls"], entry.row["slowest_llm_ms"]))
            yield entry

    def read(self, segments: Sequence[Stored]) -> Run:
        """The run of these segments. One that makes no sense is listed as such, and holds up no other."""
        try:
            return build(read_events(segments, self._warn), self._settings)
        except UnreadableRunError as error:
            self._warn(str(error))
            return Run(id=segments[0].run_id, trace_id="", name="(unreadable)", status="crashed")

    def words(self, run_ids: Collection[str]) -> dict[str, set[int]]:
        from backtrail.store.words import passages, words_of

        runs = map(self.read, self._store.read(run_ids))
        return {run.id: words_of(passage.text for passage in passages(run)) for run in runs}

    def usual(self, run: Run) -> Usual | None:
        """What the agent's runs were like before this one."""
        before = run.started_at or 0
        if pending := [(id, at) for id, at in self._store.pending() if at < before and id != run.id]:
            # Of a backlog, only the latest runs are indexed, and only the first time.
            edge = queries.newest(
                self._store, "runs.time", RunQuery(until=before, offset=BATCH_RUNS - 1, limit=1)
            )
            with self._notices.as_far_as_possible():
                self.index_pending(
                    [id for id, at in reversed(pending[:BATCH_RUNS]) if not edge or at > edge[0][0]]
                )
        return _usual(self._earlier(run))

    def _earlier(self, run: Run) -> list[tuple[Any, ...]]:
        if run.started_at is None:
            return []
        return queries.earlier_figures(self._store, run.name, run.started_at, _USUAL_RUNS)

    def _diagnose(self, run: Run, usual: Usual | None) -> Diagnosis | None:
        from backtrail.analysis.diagnosis import diagnose

        try:
            return diagnose(run, self._settings, usual)
        except Exception as error:
            # A detector may be the user's own, and its fault must not hide the runs from every list.
            self._warn(f"some runs are listed without findings: {error}")
            return None


def batches(run_ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (run_ids[start : start + size] for start in range(0, len(run_ids), size))


def _usual(figures: Collection[tuple[Any, ...]]) -> Usual | None:
    if not figures:
        return None
    tokens, llm_calls, slowest_ms = (
        percentile([value for value in column if value is not None], 95)
        for column in zip(*figures, strict=True)
    )
    return Usual(runs=len(figures), tokens=tokens, llm_calls=llm_calls or 0, slowest_llm_call_ms=slowest_ms)

"""Finds one run, folding no more than that takes and indexing nothing."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from backtrail.errors import BacktrailError
from backtrail.model.events import encode_events
from backtrail.model.run import REHEARSALS, Run
from backtrail.store import folding, queries
from backtrail.store.base import RunQuery
from backtrail.store.interface import Store
from backtrail.store.machine import machine_id
from backtrail.store.segments import ANNOTATIONS, Stored, events_of, from_journal
from backtrail.workspace.notices import Notices

_UNSTORED = "unstored"
"""In place of the data folder's id, on segments that are read straight from its journals."""

HOW_TO_START = "Record a run with `backtrail run -- python agent.py`, or try `backtrail demo`."

_AMBIGUOUS_IDS = 6


class RunNotFoundError(BacktrailError):
    """No stored run has that id."""


class Lookup:
    def __init__(self, home: Path, store: Store, notices: Notices) -> None:
        self._home = home
        self._store = store
        self._notices = notices

    def resolve(self, ref: str) -> str:
        typed = ref.strip()
        if last := re.fullmatch(r"last(?:~(\d{1,9}))?", typed.lower()):
            back = int(last[1] or 0)
            ids = self._latest(back + 1)[back:]
        else:
            ids = self._with_prefix(typed) or self._with_prefix(typed.lower())
        if not ids:
            raise RunNotFoundError(self._why_missing(ref))
        if len(ids) > 1:
            raise BacktrailError(
                f"{ref} is the start of several runs: {', '.join(ids)}. Type more of the id."
            )
        return ids[0]

    def segments(self, run_id: str, *, lines: bool = True) -> list[Stored]:
        """All of a run that there is, stored or not."""
        problems: list[str] = []
        journals = self._fold(folding.list_journals(self._home, f"{run_id}."), problems.append)
        segments = list(_read_in_place(journals, problems.append))
        segments += next(self._store.read([run_id]), []) if lines else self._store.outline([run_id])
        if not segments:
            raise RunNotFoundError(problems[0] if problems else f"No run has the id {run_id}.")
        for problem in problems:
            self._notices.warn(problem)
        return segments

    def recorded_here(self, run: Run) -> bool:
        try:
            segments = self.segments(run.id)
        except RunNotFoundError:
            return False
        machine = machine_id(self._home, create=False) or _UNSTORED
        if not (own := [segment for segment in segments if segment.machine in (machine, _UNSTORED)]):
            return False
        recorded = set(encode_events(events_of(own)[0]).splitlines())
        claimed = [event for event in run.events if event.type not in ANNOTATIONS]
        return bool(claimed) and recorded.issuperset(encode_events(claimed).splitlines())

    def _why_missing(self, ref: str) -> str:
        if ref and os.path.isdir(ref):
            return f"{ref} is a folder. Name one file in it, or store its files with `backtrail import`."
        if not self._latest(1):
            return f"No run or file matches {ref}: nothing is stored here yet. {HOW_TO_START}"
        return f"No run or file matches {ref}. List the runs with `backtrail ls`."

    def _fold(
        self, journals: Sequence[folding.Journal], warn: Callable[[str], None]
    ) -> Sequence[folding.Journal]:
        """Return the journals again if the store cannot take them."""
        with self._notices.as_far_as_possible():
            folding.fold(self._home, self._store, journals, warn)
            return []
        return journals

    def _with_prefix(self, prefix: str) -> list[str]:
        if not prefix:
            return []
        recording = {journal.run_id for journal in folding.list_journals(self._home, prefix)}
        ids = sorted(recording.union(queries.ids_with_prefix(self._store, prefix, _AMBIGUOUS_IDS)))
        return [prefix] if prefix in ids else ids[:_AMBIGUOUS_IDS]

    def _latest(self, count: int) -> list[str]:
        """The ids of the newest runs. Of one that is not indexed, only the origin and the start are read."""
        unfolded = self._fold(folding.list_journals(self._home), self._notices.warn)
        times = dict(queries.newest(self._store, "runs.id, runs.time", RunQuery(limit=count)))
        waiting = dict(self._store.pending())
        for segment in _read_in_place(unfolded, self._notices.warn):
            waiting.setdefault(segment.run_id, segment.time)
        latest = sorted(((at, run_id) for run_id, at in times.items()), reverse=True)
        for run_id, no_later in sorted(waiting.items(), key=lambda item: -item[1]):
            if len(latest) >= count and no_later < latest[count - 1][0]:
                break
            if run_id not in times and (at := self._listed_at(run_id)):
                latest = sorted([*latest, (at, run_id)], reverse=True)
        return [run_id for _, run_id in latest[:count]]

    def _listed_at(self, run_id: str) -> float | None:
        try:
            segments = self.segments(run_id)
        except RunNotFoundError:
            return None
        origins = (event.attrs.get("origin") for event in events_of(segments)[0] if event.type == "run.start")
        return None if any(origin in REHEARSALS for origin in origins) else min(s.time for s in segments)


def _read_in_place(journals: Sequence[folding.Journal], warn: Callable[[str], None]) -> Iterator[Stored]:
    for journal in journals:
        yield from (
            from_journal(segment, _UNSTORED) for segment in folding.read_journal(journal, 0, warn, [])
        )

"""The one way to reach runs, for the command line, the server, MCP and Python alike."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from backtrail.analysis.diagnose import diagnose
from backtrail.analysis.pricing import price_run
from backtrail.assemble import assemble
from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.findings import Diagnosis
from backtrail.model.run import Run
from backtrail.redact import Redactor
from backtrail.settings import Settings
from backtrail.store import open_store
from backtrail.store.base import RunQuery, RunSummary, Store
from backtrail.store.folding import fold_journals


class Workspace:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def store(self) -> Store:
        return open_store(self.settings)

    def sync(self) -> None:
        """Fold new journal bytes into the store, and bring stale summaries up to date."""
        fold_journals(self.settings.home_path, self.store)
        runs = (self._build(self.store.events(run_id)) for run_id in self.store.stale())
        self.store.index([(run, self.diagnose(run)) for run in runs])

    def summaries(self, query: RunQuery) -> list[RunSummary]:
        self.sync()
        return self.store.summaries(query)

    def diagnose(self, run: Run) -> Diagnosis:
        return diagnose(run, self.settings)

    def load(self, ref: str) -> Run:
        """The one run that `ref` names."""
        runs = list(islice(self.load_all(ref), 2))
        if len(runs) != 1:
            raise BacktrailError(f"{ref} must hold exactly one run. Import it, then name a run by its id.")
        return runs[0]

    def load_all(self, ref: str) -> Iterator[Run]:
        """The runs that `ref` names: one for an id prefix or `last`, and each of a file's in order."""
        if Path(ref).is_file():
            from backtrail.formats import read_file

            return map(self._build, read_file(Path(ref), Redactor(self.settings)))
        return iter([self.get(self.resolve(ref))])

    def get(self, run_id: str) -> Run:
        """A stored run by its whole id. Unlike `load`, it never reads a file that the text names."""
        fold_journals(self.settings.home_path, self.store)
        if not (events := self.store.events(run_id)):
            raise BacktrailError(f"No run has the id {run_id}.")
        return self._build(events)

    def resolve(self, ref: str) -> str:
        """The id of the stored run that a prefix, `last` or `last~N` names."""
        self.sync()
        if last := re.fullmatch(r"last(?:~(\d+))?", ref):
            ids = [run.id for run in self.store.summaries(RunQuery(limit=1, offset=int(last[1] or 0)))]
        else:
            ids = self.store.ids_with_prefix(ref, limit=6)
        if not ids:
            raise BacktrailError(f"No run or file matches {ref}. List the runs with `backtrail ls`.")
        if len(ids) > 1:
            raise BacktrailError(
                f"{ref} is the start of several runs: {', '.join(ids)}. Type more of the id."
            )
        return ids[0]

    def _build(self, events: list[Event]) -> Run:
        run = assemble(events)
        price_run(run, self.settings)
        return run

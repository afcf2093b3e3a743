"""Removes runs so that no byte of them stays in the store or the data folder."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from backtrail.errors import BacktrailError
from backtrail.store import folding, queries
from backtrail.store.base import RunSummary
from backtrail.store.interface import Store
from backtrail.workspace import RunNotFoundError, Workspace
from backtrail.workspace.indexing import batches
from backtrail.workspace.tombstones import mark_erased

_BATCH_RUNS = 1000
_UNSCRUBBED = "unscrubbed"


def named_runs(
    workspace: Workspace, refs: Sequence[str], sessions: Sequence[str] = (), users: Sequence[str] = ()
) -> list[str]:
    """The runs that are named. Each of `refs` is a run, or else the whole id of a session or a user."""
    _index_everything(workspace)
    wanted = [
        *((ref, ("run", "session", "user")) for ref in refs),
        *((session, ("session",)) for session in sessions),
        *((user, ("user",)) for user in users),
    ]
    run_ids = []
    for value, kinds in wanted:
        found = {kind: ids for kind in kinds if (ids := _runs_of(workspace, kind, value))}
        if not found:
            raise RunNotFoundError(f"No {' or '.join(kinds)} matches {value}, so nothing was removed.")
        if len(found) > 1 and found.get("run") != [value]:
            raise BacktrailError(
                f"{value} matches a {' and a '.join(found)}. Use --session, --user or a run's whole id."
            )
        run_ids += next(iter(found.values()))
    return list(dict.fromkeys(run_ids))


def family_of(workspace: Workspace, run_ids: Collection[str]) -> list[RunSummary]:
    """These runs, and all that were made from them, which hold copies of their content. Oldest first."""
    _index_everything(workspace)
    store, family, generation = workspace.store, set(run_ids), list(run_ids)
    while generation:
        children = {
            id for batch in batches(generation, _BATCH_RUNS) for id in queries.children_of(store, batch)
        }
        generation = list(children - family)
        family |= children
    rows = [row for batch in batches(list(family), _BATCH_RUNS) for row in queries.listed_by_id(store, batch)]
    return [row.summary for row in sorted(rows, key=lambda row: row.time)]


def erase(workspace: Workspace, run_ids: Sequence[str]) -> None:
    store, chosen = workspace.store, set(run_ids)
    journals = [j for j in folding.list_journals(workspace.settings.home_path) if j.run_id in chosen]
    if live := next((journal for journal in journals if journal.is_live), None):
        raise BacktrailError(
            f"Run {live.run_id} is still being recorded, so nothing was removed. Stop its program first."
        )
    mark_erased(store, run_ids)
    store.set_state(_UNSCRUBBED, "1")
    for journal in journals:
        journal.path.unlink(missing_ok=True)
    # The newest go first: if this is interrupted, what is left can still be found from its parent.
    for batch in batches(run_ids[::-1], _BATCH_RUNS):
        store.delete(batch, workspace.indexer.words)
    _scrub(store)


def finish_erasing(store: Store) -> None:
    """Wipe the last traces of an erasure that was interrupted."""
    if store.state(_UNSCRUBBED):
        _scrub(store)


def _runs_of(workspace: Workspace, kind: str, value: str) -> list[str]:
    """Rehearsals are included, and a value is found whether or not it was redacted."""
    if kind == "run":
        with suppress(RunNotFoundError):
            return [workspace.resolve(value)]
        return []
    condition = workspace.store.among(f"runs.{kind}_id", workspace.typed.forms(value))
    return [run_id for (run_id,) in queries.select(workspace.store, "runs.id", condition)]


def _scrub(store: Store) -> None:
    store.reclaim(scrub=True)
    store.set_state(_UNSCRUBBED, "")


def _index_everything(workspace: Workspace) -> None:
    workspace.fold()
    for batch in batches([run_id for run_id, _ in reversed(workspace.store.pending())], _BATCH_RUNS):
        workspace.indexer.index_pending(batch)

"""Removes runs so that no byte of them stays in the store or the data folder."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps, loads
from backtrail.store import folding, queries
from backtrail.store.base import RunSummary, StoreUnavailableError
from backtrail.store.tombstones import erased_among, tombstones_for
from backtrail.workspace import RunNotFoundError, Workspace
from backtrail.workspace.indexing import batches
from backtrail.workspace.turns import turn

_BATCH_RUNS = 1000
_INTENT = "erasing "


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
    """Once it has begun, the next `rm`, `prune` or upkeep finishes it if this process does not."""
    home, chosen = workspace.settings.home_path, set(run_ids)
    if live := next((j for j in folding.list_journals(home) if j.run_id in chosen and j.is_live), None):
        raise BacktrailError(
            f"Run {live.run_id} is still being recorded, so nothing was removed. Stop its program first."
        )
    with turn(home, "erase"):
        intent = {_INTENT + os.urandom(8).hex(): dumps(run_ids).decode()}
        workspace.store.set_states(tombstones_for(run_ids) | intent)
        _carry_out(workspace)


def finish_erasing(workspace: Workspace, *, wait: bool = True) -> bool:
    """Whether there was an erasure to finish."""
    if not workspace.store.states_under(_INTENT):
        return False
    with turn(workspace.settings.home_path, "erase", wait=wait) as is_mine:
        if is_mine:
            _carry_out(workspace)
    return True


def _carry_out(workspace: Workspace) -> None:
    store = workspace.store
    if not (intents := store.states_under(_INTENT)):
        return
    named = list({run_id for intent in intents.values() for run_id in loads(intent)})
    with workspace.progress("erasing", len(named)) as advance:
        for batch in batches(named, _BATCH_RUNS):
            # One may have been imported again since an erasure was interrupted.
            run_ids = erased_among(store, batch)
            for journal in folding.list_journals(workspace.settings.home_path):
                if journal.run_id in run_ids:
                    journal.path.unlink(missing_ok=True)
            store.delete(list(run_ids), workspace.indexer.words)
            advance(len(batch))
    store.set_states(dict.fromkeys(intents, "[]"))
    try:
        store.reclaim(scrub=True)
        workspace.inbox.empty(scrub=True)
    except StoreUnavailableError as error:
        raise type(error)(
            f"{error} Erased runs are gone, but their bytes are not wiped: `backtrail rm` alone does that."
        ) from None
    store.set_states(dict.fromkeys(intents, ""))


def _runs_of(workspace: Workspace, kind: str, value: str) -> list[str]:
    """Rehearsals are included, and a value is found whether or not it was redacted."""
    if kind == "run":
        with suppress(RunNotFoundError):
            return [workspace.resolve(value)]
        return []
    condition = workspace.store.among(f"runs.{kind}_id", workspace.typed.identities(value))
    return [run_id for (run_id,) in queries.select(workspace.store, "runs.id", condition)]


def _index_everything(workspace: Workspace) -> None:
    workspace.fold()
    # While another erasure lasts, folding leaves these waiting.
    workspace.inbox.empty()
    workspace.indexer.catch_up(workspace.indexer.pending())

"""Moves old runs to cold storage, and deletes older ones. Each batch is whole or not done at all."""

import time
from collections.abc import Sequence

import msgspec

from backtrail.store import folding, queries
from backtrail.store.interface import DAY_S, Sql, all_of
from backtrail.workspace import Workspace
from backtrail.workspace.erasure import finish_erasing
from backtrail.workspace.indexing import batches

_BATCH_RUNS = 1000
_AUTO_PRUNE_EVERY_S = 3600
_SILENT_AFTER_S = 7 * DAY_S
_ROWS_AS_BYTES = 4000
"""What a run's rows weigh, in bytes of uncompressed journal."""
# A replay or a chaos trial fails on purpose, so failing does not keep one.
_KEPT = f"""(
    runs.annotated OR runs.origin = 'fork'
    OR runs.id IN (SELECT parent_run_id FROM run_rows WHERE origin = 'fork' AND parent_run_id IS NOT NULL)
    OR {queries.NO_REHEARSAL.text}
    AND (runs.status IN ('failed', 'crashed') OR coalesce(runs.health, 'unhealthy') = 'unhealthy')
)"""
_STILL_GROWING = "runs.status = 'running' AND runs.id IN (SELECT run_id FROM segments WHERE time > ?)"
"""A run that another machine has been shipping for weeks has no journal here."""


class Pruning(msgspec.Struct, kw_only=True):
    """What `prune` would do, or did. Each list of ids has the oldest first."""

    cold: list[str] = []
    expired: list[str] = []
    over_cap: list[str] = []
    """Deleted to meet the size cap. In a plan, that is an estimate."""
    kept: int = 0
    """Runs that are old enough to go, and stay: failed, unhealthy, scored, pinned or forked."""
    bytes_before: int = 0
    bytes_after: int | None = None


def plan(workspace: Workspace) -> Pruning:
    """Change nothing but the index: what is kept depends on findings, which must be up to date."""
    settings, store = workspace.settings, workspace.store
    cold_before = time.time() - settings.cold_after_days * DAY_S
    expired_before = cold_before - settings.delete_after_days * DAY_S
    old = Sql("runs.time < ?", [cold_before])
    _refresh(workspace, due := Sql("runs.time < ?", [expired_before]))
    expired = _prunable(workspace, due)
    over_cap = _over_cap(workspace, expired)
    cooling = _prunable(workspace, all_of([old, Sql("runs.time >= ?", [expired_before]), store.is_hot()]))
    doomed = set(over_cap)
    return Pruning(
        cold=[run_id for run_id in cooling if run_id not in doomed],
        expired=expired,
        over_cap=over_cap,
        kept=queries.count(store, all_of([old, Sql(_KEPT)])),
        bytes_before=store.size_bytes(),
    )


def prune(workspace: Workspace, planned: Pruning) -> Pruning:
    store = workspace.store
    done = Pruning(cold=planned.cold, kept=planned.kept, bytes_before=planned.bytes_before)
    with workspace.progress("pruning", len(planned.expired) + len(planned.cold)) as advance:
        for batch in batches(planned.expired, _BATCH_RUNS):
            done.expired += _delete(workspace, batch)
            advance(len(batch))
        for batch in batches(planned.cold, _BATCH_RUNS):
            store.freeze(batch)
            advance(len(batch))
    store.reclaim()
    # A run's share of the store is only estimated, so the last stretch is taken in smaller steps.
    while planned.over_cap and (excess := _over_cap(workspace, [])):
        halves = batches(excess[: len(excess) // 2 + 1], _BATCH_RUNS)
        if not (deleted := [run_id for batch in halves for run_id in _delete(workspace, batch)]):
            break
        done.over_cap += deleted
        store.reclaim()
    # Last, since it may need the space that has just been freed.
    finish_erasing(workspace)
    done.bytes_after = store.size_bytes()
    return done


def prune_if_due(workspace: Workspace) -> None:
    """At most once an hour, among all the processes that share the store."""
    store = workspace.store
    if time.time() - float(store.state("pruned_at") or 0) > _AUTO_PRUNE_EVERY_S and store.size_bytes():
        store.set_state("pruned_at", claim := repr(time.time()))
        planned = plan(workspace)
        if store.state("pruned_at") == claim:
            prune(workspace, planned)


def _refresh(workspace: Workspace, among: Sql) -> int:
    """Index what is new, and what is outdated `among` some runs. Return the last segment that this covers."""
    workspace.fold()
    indexer, live, seq = workspace.indexer, _live(workspace), workspace.store.last_seq()
    indexer.catch_up([run_id for run_id in indexer.pending() if run_id not in live], indexer.outdated(among))
    return seq


def _delete(workspace: Workspace, run_ids: Sequence[str]) -> list[str]:
    # One may have been scored or forked since the plan was made, and can be until the moment it goes.
    seq = _refresh(workspace, chosen := workspace.store.among("runs.id", run_ids))
    still = _prunable(workspace, chosen)
    return workspace.store.delete(still, workspace.indexer.words, up_to=seq, remember=True)


def _prunable(workspace: Workspace, condition: Sql) -> list[str]:
    busy = _live(workspace).union(run_id for run_id, _ in workspace.store.pending())
    prunable = Sql(f"NOT {_KEPT} AND NOT ({_STILL_GROWING})", [time.time() - _SILENT_AFTER_S])
    rows = queries.select(workspace.store, "runs.id", all_of([condition, prunable]), "ORDER BY runs.time")
    return [run_id for (run_id,) in rows if run_id not in busy]


def _over_cap(workspace: Workspace, going: Sequence[str]) -> list[str]:
    """The oldest runs that must go, besides `going`, for the store to fit its cap."""
    store, cap = workspace.store, workspace.settings.max_store_mb * 2**20
    if not cap or (size := store.size_bytes()) <= cap:
        return []
    weights = dict(
        store.rows(f"SELECT run_id, sum(stop - start) + {_ROWS_AS_BYTES} FROM segments GROUP BY run_id")
    )
    excess = sum(weights.values()) * (1 - cap / size) - sum(weights.pop(run_id, 0) for run_id in going)
    chosen = []
    for run_id in _prunable(workspace, Sql("runs.status != 'running'")):
        if excess > 0 and run_id in weights:
            chosen.append(run_id)
            excess -= weights[run_id]
    return chosen


def _live(workspace: Workspace) -> set[str]:
    """The runs that still have a journal."""
    return {journal.run_id for journal in folding.list_journals(workspace.settings.home_path)}

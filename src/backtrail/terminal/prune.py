"""What `prune` would do, and what it did."""

from collections.abc import Sequence

from backtrail.model.formatting import count, number, short_id
from backtrail.settings import Settings
from backtrail.workspace.retention import Pruning

_IDS_SHOWN = 6


def describe_plan(plan: Pruning, settings: Settings) -> str:
    cold_days = settings.cold_after_days
    steps = [
        (plan.cold, f"Move {{}} older than {_days(cold_days)} to cold storage"),
        (plan.expired, f"Delete {{}} older than {_days(cold_days + settings.delete_after_days)}"),
        (
            plan.over_cap,
            f"Delete about {{}} to get from {_size(plan.bytes_before)} to {settings.max_store_mb:,} MB",
        ),
    ]
    lines = [f"{text.format(count(len(ids), 'run'))}:\n  {_some(ids)}" for ids, text in steps if ids]
    kept = f"Keep {count(plan.kept, 'old run')}: failed, unhealthy, scored, pinned or forked."
    return "\n".join((lines or ["Nothing to prune."]) + [kept] * bool(plan.kept))


def describe_outcome(done: Pruning) -> str:
    return (
        f"Moved {count(len(done.cold), 'run')} and deleted {len(done.expired) + len(done.over_cap):,}. "
        f"The store went from {_size(done.bytes_before)} to {_size(done.bytes_after or 0)}."
    )


def _some(run_ids: Sequence[str]) -> str:
    rest = f" and {len(run_ids) - _IDS_SHOWN:,} more" * (len(run_ids) > _IDS_SHOWN)
    return " ".join(map(short_id, run_ids[:_IDS_SHOWN])) + rest


def _days(days: float) -> str:
    return f"{number(days)} day{'s' * (days != 1)}"


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MB" if size_bytes >= 2**20 else f"{size_bytes / 2**10:,.0f} KB"

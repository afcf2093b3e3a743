"""A list of runs."""

import time
from collections.abc import Sequence

from backtrail.model import formatting
from backtrail.model.run import total
from backtrail.store.base import RunSummary
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.text import marked, tone

_COLUMNS = (
    Column("run"),
    Column("name", shrink_to=14),
    Column("status"),
    Column("started"),
    Column("time", right=True, optional=1),
    Column("steps", right=True, optional=5),
    Column("tokens", right=True, optional=3),
    Column("cost", right=True, optional=2),
    Column("finding", shrink_to=9, optional=4),
    Column("tags", shrink_to=10, optional=6),
    Column("session", shrink_to=10, optional=7),
)


def run_listing(summaries: Sequence[RunSummary]) -> Listing:
    now = time.time()
    # Other tools' ids may start alike, and each must be enough to name its run.
    ids, id_length = {summary.id for summary in summaries}, formatting.SHORT_ID_LENGTH
    while len({run_id[:id_length] for run_id in ids}) < len(ids):
        id_length += 1
    return Listing(_COLUMNS, [_row(summary, id_length, now) for summary in summaries])


def _row(run: RunSummary, id_length: int, now: float) -> list[Cell]:
    used = total([run.input_tokens, run.output_tokens])
    return [
        marked(run.id[:id_length], "id"),
        marked(run.name),
        marked(run.status, tone(run.status)),
        formatting.age(run.started_at, now),
        formatting.duration(run.duration_ms),
        f"{run.llm_calls + run.tool_calls:,}",
        formatting.tokens(used) if run.llm_calls else "",
        _cost(run),
        marked(run.main_finding or "", "bad" if run.health == "unhealthy" else "muted"),
        marked(",".join(run.tags), "muted"),
        marked(run.session_id or "", "muted"),
    ]


def _cost(run: RunSummary) -> str:
    """A `+` says that some steps are unpriced."""
    if run.cost_usd is None:
        return formatting.UNKNOWN if run.llm_calls else ""
    return formatting.cost(run.cost_usd) + "+" * bool(run.unpriced_steps)

"""Questions about indexed runs, in SQL that both stores read."""

from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from backtrail.model.run import REHEARSALS, Score
from backtrail.store.base import RunQuery, RunSummary, SessionSummary
from backtrail.store.interface import ALL_RUNS, AnyWords, Sql, Store, all_of, starting_with
from backtrail.store.labels import hints_of, wanted_by

DETAIL_FIELDS = ("reason", "input", "tags", "metadata", "scores")
"""What a summary holds besides its columns, kept together as JSON."""
SUMMARY_COLUMNS = tuple(field for field in RunSummary.__struct_fields__ if field not in DETAIL_FIELDS)
RUN_FIGURES = {
    "duration_ms": "runs.duration_ms",
    "cost_usd": "runs.spent_usd",
    "llm_calls": "runs.llm_calls",
    "input_tokens": "runs.spent_input_tokens",
    "output_tokens": "runs.spent_output_tokens",
}
"""The column of each figure as statistics count it."""
NO_REHEARSAL = Sql(f"runs.origin NOT IN {REHEARSALS}")

_LISTED_COLUMNS = ", ".join(
    f"runs.{column}" for column in (*SUMMARY_COLUMNS, "details", "time", "version", "models")
)
_RECENT_RUNS = 5000
_STATUS_GROUPS: dict[str | None, tuple[str, str]] = {
    "successful": ("ok", "degraded"),
    "unsuccessful": ("failed", "crashed"),
}
_CALL_OUTCOMES = {
    None: "1",
    "failed": "steps.error_type IS NOT NULL",
    "retried": "steps.attempts > 1",
    "fallback": "steps.fallback",
}
_ORDER = "runs.time, runs.id"
_NEWEST_FIRST = "ORDER BY runs.time DESC, runs.id DESC"
_EVERYTHING = 2**62


class Listed(msgspec.Struct):
    summary: RunSummary
    time: float
    version: int
    """Of the prices, settings and rules that it was derived with."""
    models: str


def where(store: Store, query: RunQuery, words: AnyWords = ()) -> Sql:
    """The condition for the runs that `query` matches, whatever its limit."""
    statuses = _STATUS_GROUPS.get(query.status)
    hints = hints_of(replace(query, status=None) if statuses else query)
    conditions = [Sql(f"runs.{column} = ?", [value]) for column, value in hints]
    if statuses:
        conditions.append(Sql(f"runs.status IN {statuses}"))
    if query.call_outcome or query.call_ms is not None:
        conditions.append(_has_call(store, query))
    given = {"runs.name = ?": query.name, "runs.time >= ?": query.since, "runs.time < ?": query.until}
    given |= {f"{RUN_FIGURES[name]} >= ?": least for name, least in query.at_least.items()}
    conditions += [Sql(text, [value]) for text, value in given.items() if value is not None]
    if query.origin is None:
        conditions.append(NO_REHEARSAL)
    return all_of([*store.narrow(wanted_by(query), hints, words, query.since), *conditions])


def within_limit(store: Store, query: RunQuery) -> Sql:
    """The condition for the newest runs that `query` matches, as many as its limit."""
    condition = where(store, query)
    if query.limit and (last := newest(store, _ORDER, replace(query, offset=query.limit - 1, limit=1))):
        ((time, run_id),) = last
        newer = Sql("runs.time >= ? AND (runs.time > ? OR runs.id >= ?)", [time, time, run_id])
        return all_of([condition, newer])
    return condition


def may_match(store: Store, query: RunQuery) -> Sql:
    """The runs that `query` could match, whatever the prices and the rules."""
    fixed = replace(query, health=None, finding=None, note=None, at_least={})
    return within_limit(store, fixed) if fixed == query else where(store, fixed)


def select(
    store: Store, columns: str, condition: Sql, rest: str = "", child: str | None = None
) -> list[tuple[Any, ...]]:
    sql = f"SELECT {columns} FROM {store.source(child)} WHERE {condition.text} {rest}"
    return store.rows(sql, condition.params)


def newest(
    store: Store, columns: str, query: RunQuery, words: AnyWords = (), also: Sql = ALL_RUNS
) -> list[tuple[Any, ...]]:
    """Some columns of the page of runs that `query` asks for."""
    limit = min(_EVERYTHING if query.limit is None else query.limit, _EVERYTHING)
    offset = min(query.offset, _EVERYTHING)

    def page(since: float | None) -> list[tuple[Any, ...]]:
        condition = all_of([where(store, replace(query, since=since), words), also])
        return select(store, columns, condition, f"{_NEWEST_FIRST} LIMIT {limit:d} OFFSET {offset:d}")

    # A common filter fills its page from the latest runs, and a rare one is quick to look up in all.
    window = _RECENT_RUNS if offset + limit <= _RECENT_RUNS else 0
    while window and (since := _start_of_latest(store, query, window)):
        if len(rows := page(since)) == limit:
            return rows
        window = 2 * window * limit // len(rows) if 10 * len(rows) > limit else 0
    return page(query.since)


def listed(store: Store, query: RunQuery, words: AnyWords = ()) -> list[Listed]:
    return list(map(_as_listed, newest(store, _LISTED_COLUMNS, query, words)))


def listed_by_id(store: Store, run_ids: Collection[str]) -> list[Listed]:
    return list(map(_as_listed, select(store, _LISTED_COLUMNS, store.among("runs.id", run_ids))))


def count(store: Store, condition: Sql, at_most: int = _EVERYTHING) -> int:
    sql = f"SELECT count(*) FROM (SELECT 1 FROM {store.source()} WHERE {condition.text} LIMIT {at_most})"
    return int(store.rows(sql, condition.params)[0][0])


def ids_with_prefix(store: Store, prefix: str, limit: int) -> list[str]:
    starts = starting_with("run_id", prefix)
    sql = f"SELECT DISTINCT run_id FROM segments WHERE {starts.text} ORDER BY run_id LIMIT {limit}"
    return [run_id for (run_id,) in store.rows(sql, starts.params)]


def earlier_figures(store: Store, name: str, before: float, limit: int) -> list[tuple[Any, ...]]:
    """The tokens, model calls and slowest call of an agent's latest runs that succeeded, oldest first."""
    query = RunQuery(name=name, status="successful", until=before, limit=limit)
    columns = "runs.input_tokens + coalesce(runs.output_tokens, 0), runs.llm_calls, runs.slowest_llm_ms"
    return newest(store, columns, query, also=Sql("runs.origin != 'fork'"))[::-1]


def sessions(store: Store, query: RunQuery) -> list[SessionSummary]:
    """The sessions of the matching runs, the last active first. The limit counts sessions."""
    wanted = None if query.limit is None else query.offset + query.limit
    page = replace(query, offset=0, limit=wanted and 4 * wanted)
    while True:
        latest = newest(store, "runs.session_id", page, also=Sql("runs.session_id IS NOT NULL"))
        found = list(dict.fromkeys(session for (session,) in latest))
        if page.limit is None or len(latest) < page.limit or len(found) >= (wanted or 0):
            break
        page.limit *= 8
    if not (found := found[query.offset : wanted]):
        return []
    columns = """runs.session_id, count(*), sum(runs.status IN ('failed', 'crashed')),
        sum(coalesce(runs.health, '') = 'unhealthy'), min(runs.time), max(runs.time),
        sum(runs.spent_input_tokens), sum(runs.spent_output_tokens), sum(runs.spent_usd)"""
    condition = all_of([store.among("runs.session_id", found), where(store, query)])
    rows = select(store, columns, condition, "GROUP BY runs.session_id ORDER BY max(runs.time) DESC")
    return [SessionSummary(*row) for row in rows]


def children_of(store: Store, run_ids: Collection[str]) -> list[str]:
    """The forks, replays and trials that were made from these runs."""
    return [run_id for (run_id,) in select(store, "runs.id", store.among("runs.parent_run_id", run_ids))]


def _has_call(store: Store, query: RunQuery) -> Sql:
    kind, name = query.callee
    given = {"steps.kind = ?": kind, "steps.name = ?": name, "steps.duration_ms >= ?": query.call_ms}
    conditions = [Sql(text, [value]) for text, value in given.items() if value is not None]
    wanted = all_of([Sql(f"NOT steps.served AND {_CALL_OUTCOMES[query.call_outcome]}"), *conditions])
    return store.has_step(wanted, query.since)


def _as_listed(row: tuple[Any, ...]) -> Listed:
    *values, details, time, version, models = row
    fields = dict(zip(SUMMARY_COLUMNS, values, strict=True)) | msgspec.json.decode(details)
    fields["scores"] = [Score(**score) for score in fields.get("scores", ())]
    return Listed(RunSummary(**fields), time, version, models)


def _start_of_latest(store: Store, query: RunQuery, runs: int) -> float | None:
    """`None` if the period has no more than so many runs."""
    sql = "SELECT time FROM run_rows WHERE time >= ? AND time < ? ORDER BY time DESC LIMIT 1 OFFSET ?"
    rows = store.rows(sql, (query.since or 0, _EVERYTHING if query.until is None else query.until, runs))
    return rows[0][0] if rows else None

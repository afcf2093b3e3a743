"""The numbered migrations of the ClickHouse store. A released one never changes: add another.

Every statement can be repeated, since several servers may start at once and DDL has no transactions.
"""

from collections.abc import Iterator
from typing import NamedTuple

_DURABLE = "fsync_after_insert = 1, fsync_part_directory = 1"
# Replaced parts stay on disk for ten minutes or so by default, and an erasure waits for them to go.
_PROMPT_CLEANUP = (
    "old_parts_lifetime = 0, cleanup_delay_period = {seconds}, max_cleanup_delay_period = {seconds}, "
    "cleanup_delay_period_random_add = 0"
)


class Layout(NamedTuple):
    """Where tables live: on one server, in ClickHouse Cloud, or across a named cluster."""

    database: str
    cluster: str | None = None
    cloud: bool = False

    @property
    def on_cluster(self) -> str:
        return f" ON CLUSTER '{self.cluster}'" if self.cluster else ""

    def local(self, table: str) -> str:
        """The table that holds the data, as `ALTER` and `DELETE` must name it."""
        return f"`{self.database}`.{table}{'_local' * bool(self.cluster)}{self.on_cluster}"

    def table(
        self, name: str, columns: str, *, keep: str, shard_by: str, rest: str, settings: str = ""
    ) -> Iterator[str]:
        """A table that keeps one row per key: the one with the highest `keep`. A run stays on one shard."""
        tuned = [] if self.cloud else [_DURABLE, _PROMPT_CLEANUP.format(seconds=10 if self.cluster else 1)]
        chosen = ", ".join(filter(None, [settings, *tuned]))
        engine = f"ReplacingMergeTree({keep})"
        if self.cluster:
            path = f"'/clickhouse/tables/{{shard}}/{self.database}/{name}', '{{replica}}'"
            engine = f"ReplicatedReplacingMergeTree({', '.join(filter(None, [path, keep]))})"
        yield (
            f"CREATE TABLE IF NOT EXISTS {self.local(name)} ({columns}) ENGINE = {engine} {rest}"
            + f" SETTINGS {chosen}" * bool(chosen)
        )
        if self.cluster:
            yield (
                f"CREATE TABLE IF NOT EXISTS `{self.database}`.{name}{self.on_cluster} "
                f"AS `{self.database}`.{name}_local "
                f"ENGINE = Distributed('{self.cluster}', '{self.database}', '{name}_local', "
                f"cityHash64({shard_by}))"
            )

    def new_column(self, table: str, column: str) -> Iterator[str]:
        for name in dict.fromkeys([self.local(table), f"`{self.database}`.{table}{self.on_cluster}"]):
            yield f"ALTER TABLE {name} ADD COLUMN IF NOT EXISTS {column}"

    def parts(self, across: str) -> str:
        """The database's rows of `system.parts`, from the servers that the function `across` reaches."""
        parts = f"{across}('{self.cluster}', system.parts)" if self.cluster else "system.parts"
        return f"{parts} WHERE database = '{self.database}'"

    def view(self, name: str, select: str) -> str:
        """`select` names each table as `$.table`."""
        body = select.replace("$.", f"`{self.database}`.")
        return f"CREATE VIEW IF NOT EXISTS `{self.database}`.{name}{self.on_cluster} AS {body}"


_SEGMENT_COLUMNS = """
    run_id String, source String, start UInt64, stop UInt64, time Float64, machine LowCardinality(String),
    keys String, lines String CODEC(ZSTD({level})),
    seq UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)) + rowNumberInAllBlocks(),
    INDEX by_seq seq TYPE minmax"""

_RUN_COLUMNS = """
    id String, time Float64, day Int32, version UInt32, name LowCardinality(String),
    status LowCardinality(String), origin LowCardinality(String), health LowCardinality(Nullable(String)),
    duration_ms Nullable(Float64), llm_calls UInt32, tool_calls UInt32, spent_usd Nullable(Float64),
    spent_input_tokens Nullable(Int64), spent_output_tokens Nullable(Int64), unpriced_steps UInt32,
    retries UInt32, fallbacks UInt32, turn_limit UInt8, annotated UInt8, slowest_llm_ms Nullable(Float64),
    started_at Nullable(Float64), input_tokens Nullable(Int64), output_tokens Nullable(Int64),
    cost_usd Nullable(Float64), parent_run_id Nullable(String), session_id Nullable(String),
    user_id Nullable(String), main_finding LowCardinality(Nullable(String)), details String CODEC(ZSTD),
    steps Nested(
        number UInt32, kind LowCardinality(String), name LowCardinality(String),
        status LowCardinality(String), error_type LowCardinality(Nullable(String)),
        duration_ms Nullable(Float64),
        first_token_ms Nullable(Float64), attempts UInt32, input_tokens Nullable(Int64),
        output_tokens Nullable(Int64), cache_read_tokens Nullable(Int64), cost_usd Nullable(Float64),
        fallback UInt8, served UInt8, is_first UInt8),
    errors Nested(
        kind LowCardinality(String), name LowCardinality(String), type LowCardinality(String),
        failures UInt32, retries UInt32, backoff_ms Nullable(Float64)),
    findings Nested(
        number UInt32, kind LowCardinality(String), severity LowCardinality(String), step Nullable(Int64),
        summary String),
    scores Nested(
        number UInt32, name String, value Nullable(Float64), label Nullable(String), comment Nullable(String),
        step Nullable(Int64)),
    labels Nested(kind LowCardinality(String), value String),
    marks Array(UInt64), words Array(UInt32) CODEC(ZSTD), segments UInt32, moved UInt8,
    indexed_at DateTime64(6) DEFAULT now64(6),
    INDEX by_id id TYPE bloom_filter(0.001), INDEX by_version version TYPE minmax,
    INDEX by_mark marks TYPE bloom_filter(0.01), INDEX by_word words TYPE bloom_filter(0.01)"""

_LISTED = "FROM $.run_rows AS runs FINAL {} WHERE runs.origin NOT IN ('replay', 'chaos')"
_VIEWS = {
    "segments": "SELECT * FROM $.hot_segments UNION ALL SELECT * FROM $.cold_segments",
    "history": "SELECT * FROM $.history_cells FINAL",
    "tallies": "SELECT * FROM $.day_cells FINAL",
    "runs": f"""SELECT id, name, status, health, main_finding, origin, parent_run_id, session_id, user_id,
        toDateTime64(runs.started_at, 3, 'UTC') AS started_at, toDate32(runs.day * 86400, 'UTC') AS day,
        duration_ms, llm_calls, tool_calls, input_tokens, output_tokens, cost_usd, spent_usd, unpriced_steps,
        retries, fallbacks, JSONExtract(details, 'reason', 'Nullable(String)') AS reason,
        JSONExtract(details, 'input', 'Nullable(String)') AS input,
        coalesce(nullIf(JSONExtractRaw(details, 'tags'), ''), '[]') AS tags,
        coalesce(nullIf(JSONExtractRaw(details, 'metadata'), ''), '{{}}') AS metadata {_LISTED.format("")}""",
    "steps": f"""SELECT id AS run_id, s.number AS step, s.kind AS kind, s.name AS name, s.status AS status,
        s.error_type AS error_type, s.attempts AS attempts, s.duration_ms AS duration_ms,
        s.first_token_ms AS first_token_ms, s.input_tokens AS input_tokens, s.output_tokens AS output_tokens,
        s.cache_read_tokens AS cache_read_tokens, s.cost_usd AS cost_usd, s.fallback AS fallback,
        s.served AS served {_LISTED.format("ARRAY JOIN steps AS s")}""",
    "findings": f"""SELECT id AS run_id, f.kind AS kind, f.severity AS severity, f.step AS step,
        f.summary AS summary {_LISTED.format("ARRAY JOIN findings AS f")}""",
    "scores": f"""SELECT id AS run_id, s.name AS name, s.value AS value, s.label AS label,
        s.comment AS comment, s.step AS step {_LISTED.format("ARRAY JOIN scores AS s")}""",
    "labels": f"""SELECT id AS run_id, l.kind AS kind, l.value AS value
        {_LISTED.format("ARRAY JOIN labels AS l")} AND l.kind NOT IN ('metadata', 'step_error')""",
}


def _tables(layout: Layout) -> Iterator[str]:
    yield from layout.table(
        "state",
        "key String, value String, changed_at DateTime64(9) DEFAULT now64(9)",
        keep="changed_at",
        shard_by="key",
        rest="ORDER BY key",
    )
    by_place = "ORDER BY (run_id, source, start, stop)"
    for name, level, granule in (("hot_segments", 3, 64), ("cold_segments", 12, 1024)):
        yield from layout.table(
            name,
            _SEGMENT_COLUMNS.format(level=level),
            keep="",
            shard_by="run_id",
            rest=f"PARTITION BY toDate(intDiv(seq, 1000000000), 'UTC') {by_place}",
            settings=f"index_granularity = {granule}",
        )
    yield from layout.table(
        "pending",
        "run_id String, source String, start UInt64, stop UInt64, time Float64, done UInt8, "
        "noted_at DateTime DEFAULT now()",
        keep="done",
        shard_by="run_id",
        rest=f"{by_place} TTL noted_at + INTERVAL 10 MINUTE DELETE WHERE done",
        settings="merge_with_ttl_timeout = 600",
    )
    yield from layout.table(
        "run_rows",
        _RUN_COLUMNS,
        keep="segments, moved",
        shard_by="id",
        rest="PARTITION BY day ORDER BY (time, id)",
        settings="index_granularity = 1024",
    )
    for name in ("history_cells", "day_cells"):
        yield from layout.table(
            name,
            "batch LowCardinality(String), day Int32, name LowCardinality(String), "
            "dimension LowCardinality(String), key LowCardinality(String), metric LowCardinality(String), "
            "bucket Int32, amount Float64",
            keep="",
            shard_by="batch",
            rest="ORDER BY (dimension, day, batch, name, key, metric, bucket)",
        )
    for name, select in _VIEWS.items():
        yield layout.view(name, select)


def _models(layout: Layout) -> Iterator[str]:
    return layout.new_column("run_rows", "models LowCardinality(String)")


def _words_and_tombstones(layout: Layout) -> Iterator[str]:
    """Words have other stems now, and each erased run has a key of its own."""
    place, state = "run_id, source, start, stop, time", "INSERT INTO state (key, value) SELECT"
    yield f"DELETE FROM {layout.local('pending')} WHERE done"
    yield f"INSERT INTO pending ({place}) SELECT {place} FROM segments"
    yield (
        f"{state} concat('erased ', arrayJoin(splitByChar(' ', value))), '1' FROM state "
        "WHERE startsWith(key, 'erased ') AND length(value) > 1"
    )
    yield f"{state} 'erasing unscrubbed', '[]' FROM state FINAL WHERE key = 'unscrubbed' AND value != ''"


def _indexes(layout: Layout) -> Iterator[str]:
    for column in ("user_id", "session_id", "parent_run_id"):
        index = f"by_{column} {column} TYPE bloom_filter(0.01)"
        yield f"ALTER TABLE {layout.local('run_rows')} ADD INDEX IF NOT EXISTS {index}"


def _wordings(layout: Layout) -> Iterator[str]:
    return layout.new_column("run_rows", "wording String CODEC(ZSTD)")


MIGRATIONS = [_tables, _models, _words_and_tombstones, _indexes, _wordings]
"""A store's format version is the number of these that it has had."""

"""The numbered migrations of the SQLite store. A released one never changes: add another."""

_CELLS = """(
    day INTEGER, name TEXT, dimension TEXT, key TEXT, metric TEXT, bucket INTEGER, amount REAL,
    PRIMARY KEY (dimension, day, name, key, metric, bucket)
) WITHOUT ROWID"""

_TABLES = f"""
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
INSERT INTO state VALUES ('utc_offset_s', strftime('%s', 'now', 'localtime') - strftime('%s', 'now'));

CREATE TABLE bodies (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE segments (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT, source TEXT, start INTEGER, stop INTEGER,
    time REAL, machine TEXT, body INTEGER, place INTEGER, cold INTEGER DEFAULT 0, keys BLOB
);
CREATE INDEX segments_by_run ON segments (run_id);
CREATE INDEX segments_by_body ON segments (body);
CREATE TABLE pending (run_id TEXT PRIMARY KEY, time REAL) WITHOUT ROWID;

CREATE TABLE run_rows (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, time REAL, day INTEGER, version INTEGER,
    name TEXT, status TEXT, origin TEXT, health TEXT, duration_ms REAL, llm_calls INTEGER,
    tool_calls INTEGER, spent_usd REAL, spent_input_tokens INTEGER, spent_output_tokens INTEGER,
    unpriced_steps INTEGER, retries INTEGER, fallbacks INTEGER, turn_limit INTEGER, annotated INTEGER,
    slowest_llm_ms REAL, started_at REAL, input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL,
    parent_run_id TEXT, session_id TEXT, user_id TEXT, main_finding TEXT, details TEXT
);
CREATE INDEX runs_by_time ON run_rows (time);
CREATE INDEX runs_by_name ON run_rows (name, time);
CREATE INDEX runs_by_version ON run_rows (version);
CREATE INDEX runs_by_parent ON run_rows (parent_run_id) WHERE parent_run_id IS NOT NULL;
CREATE INDEX runs_by_session ON run_rows (session_id) WHERE session_id IS NOT NULL;

CREATE TABLE steps_of (
    run INTEGER, number INTEGER, kind TEXT, name TEXT, status TEXT, error_type TEXT, duration_ms REAL,
    first_token_ms REAL, attempts INTEGER, input_tokens INTEGER, output_tokens INTEGER,
    cache_read_tokens INTEGER, cost_usd REAL, fallback INTEGER, served INTEGER, is_first INTEGER,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE TABLE errors_of (
    run INTEGER, kind TEXT, name TEXT, type TEXT, failures INTEGER, retries INTEGER, backoff_ms REAL,
    PRIMARY KEY (run, kind, name, type)
) WITHOUT ROWID;
CREATE TABLE findings_of (
    run INTEGER, number INTEGER, kind TEXT, severity TEXT, step INTEGER, summary TEXT,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE TABLE scores_of (
    run INTEGER, number INTEGER, name TEXT, value REAL, label TEXT, comment TEXT, step INTEGER,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;
CREATE TABLE labels_of (run INTEGER, kind TEXT, value TEXT, PRIMARY KEY (run, kind, value)) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5(hashes, content='', detail=none, columnsize=0, tokenize=ascii);

CREATE TABLE tallies {_CELLS};
CREATE TABLE history {_CELLS}
"""

_LISTED = "run_rows AS runs {} WHERE runs.origin NOT IN ('replay', 'chaos')"
_VIEWS = f"""
CREATE VIEW runs AS SELECT id, name, status, health, main_finding, origin, parent_run_id, session_id, user_id,
    strftime('%Y-%m-%d %H:%M:%f', started_at, 'unixepoch') AS started_at,
    date(day * 86400, 'unixepoch') AS day, duration_ms, llm_calls, tool_calls, input_tokens, output_tokens,
    cost_usd, spent_usd, unpriced_steps, retries, fallbacks,
    json_extract(details, '$.reason') AS reason, json_extract(details, '$.input') AS input,
    coalesce(json_extract(details, '$.tags'), '[]') AS tags,
    coalesce(json_extract(details, '$.metadata'), '{{}}') AS metadata
    FROM {_LISTED.format("")};
CREATE VIEW steps AS SELECT id AS run_id, number AS step, kind, s.name, s.status, error_type, attempts,
    s.duration_ms, first_token_ms, s.input_tokens, s.output_tokens, cache_read_tokens, s.cost_usd,
    fallback, served FROM {_LISTED.format("JOIN steps_of AS s ON run = key")};
CREATE VIEW findings AS SELECT id AS run_id, kind, severity, step, summary
    FROM {_LISTED.format("JOIN findings_of ON run = key")};
CREATE VIEW scores AS SELECT id AS run_id, s.name, value, label, comment, step
    FROM {_LISTED.format("JOIN scores_of AS s ON run = key")};
CREATE VIEW labels AS SELECT id AS run_id, kind, value
    FROM {_LISTED.format("JOIN labels_of ON run = key")} AND kind NOT IN ('metadata', 'step_error')
"""

_MODELS = "ALTER TABLE run_rows ADD COLUMN models TEXT DEFAULT ''"

# Words have other stems now, so every run is indexed afresh.
_WORDS = """
INSERT INTO words (words) VALUES ('delete-all');
INSERT OR IGNORE INTO pending SELECT id, time FROM run_rows
"""

# From a key for each erasure to one for each run.
_TOMBSTONES = """
INSERT OR IGNORE INTO state SELECT 'erased ' || mark.value, '1'
    FROM state, json_each('["' || replace(state.value, ' ', '","') || '"]') AS mark
    WHERE state.key LIKE 'erased %' AND length(state.value) > 1;
DELETE FROM state WHERE key LIKE 'erased %' AND value != '1' OR value = '';
UPDATE state SET key = 'erasing unscrubbed', value = '[]' WHERE key = 'unscrubbed'
"""

_WORDINGS = "CREATE TABLE wordings (run INTEGER PRIMARY KEY, wording BLOB)"

MIGRATIONS = [_TABLES, _VIEWS, ";".join([_MODELS, _WORDS, _TOMBSTONES]), _WORDINGS]
"""A store's format version is the number of these that it has had."""

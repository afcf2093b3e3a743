import csv
import io
import re
from pathlib import Path

import pytest

from backtrail.errors import BacktrailError
from backtrail.store.interface import VIEWS
from tests.store.runs import Script, add, listed

MANUAL = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")


@pytest.fixture
def run_id(workspace):
    run = Script("退款", at=1_798_761_600.5, tags=["prod"]).llm().tool(errors=["Down"], output=None)
    run.emit("score", {"name": "tone", "value": "curt"}).emit("score", {"name": "good", "value": True})
    return add(workspace, run.end("failed"), Script(origin="replay").llm().end())[0]


def test_the_views(workspace, run_id):
    def rows(sql):
        return list(workspace.sql(sql).rows)

    ((*run, started_at),) = rows("SELECT id, name, tags, metadata, input_tokens, started_at FROM runs;")
    assert run == [run_id, "退款", '["prod"]', "{}", 1000]
    assert str(started_at).startswith("2027-01-01 00:00:00.5")
    assert rows("SELECT step, kind, error_type FROM steps ORDER BY step") == [
        (1, "llm", None),
        (2, "tool", "Down"),
    ]
    assert rows("SELECT name, value, label FROM scores ORDER BY name") == [
        ("good", 1, None),
        ("tone", None, "curt"),
    ]
    assert rows("SELECT value FROM labels WHERE kind = 'tag' AND value LIKE '%ro%' -- why?") == [("prod",)]
    assert rows("WITH f AS (SELECT * FROM findings) SELECT run_id FROM f WHERE kind = 'tool_error'") == [
        (run_id,)
    ]


def test_the_manual_names_every_column_and_its_examples_run(workspace, run_id):
    for view in VIEWS:
        section = MANUAL.split(f"### `{view}`")[1].split("\n#")[0]
        columns = workspace.sql(f"SELECT * FROM {view} LIMIT 0").columns
        assert len(columns) > 2
        assert [column for column in columns if f"`{column}`" not in section] == []
    examples = re.findall(r'backtrail sql "([^"]+)"', MANUAL)
    assert examples
    for example in examples:
        assert list(workspace.sql(example).rows), example


def test_nothing_can_be_changed_or_written(workspace, run_id, tmp_path):
    file = tmp_path / "written"
    attempts = [
        "DELETE FROM run_rows WHERE 1",
        "DROP VIEW runs",
        "SELECT 1; DROP TABLE run_rows",
        "WITH x AS (SELECT 1) DELETE FROM run_rows",
        "CREATE TEMPORARY TABLE t (a int)",
        "PRAGMA user_version = 9",
        "SET readonly = 0",
        f"ATTACH '{file}' AS other",
        f"VACUUM INTO '{file}'",
        f"SELECT 1 INTO OUTFILE '{file}'",
        f"SELECT 1) INTO OUTFILE '{file}' --",
        f"SELECT * FROM file('{__file__}', 'LineAsString')",
        f"SELECT file('{__file__}')",
        "",
    ]

    for attempt in attempts:
        with pytest.raises(BacktrailError, match=r"SELECT|query failed"):
            list(workspace.sql(attempt).rows)

    assert not file.exists()
    later = add(workspace, Script(at=1_798_800_000).end())
    assert listed(workspace) == [*later, run_id]


def test_the_three_forms_of_output(project):
    names = ['=HYPERLINK("x")', " @cmd", "\x1b[2J退款;=1", "plain, too"]
    for name in names:
        Script(name).end().write_journal(project.home)
    query = 'SELECT name, -1 AS name, NULL AS "+x" FROM runs ORDER BY started_at'

    table = project.cli("sql", query).stdout
    sheet = list(csv.reader(io.StringIO(project.cli("sql", "--csv", "-", stdin=query).stdout)))

    assert "退款" in table
    assert "\x1b" not in table
    assert sheet[0] == ["name", "name", "'+x"]
    assert [row[:2] for row in sheet[1:]] == [
        [name, "-1"] for name in ("'" + names[0], "'" + names[1], *names[2:])
    ]
    assert project.json("sql", query)[0] == {"name": names[0], "name:2": -1, "+x": None}
    assert "no such column: nope" in project.cli("sql", "SELECT nope FROM runs", code=2).stderr

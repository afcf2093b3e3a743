"""What only the ClickHouse store has: URLs, clusters, and being copied into."""

import socket

import pytest

pytest.importorskip("clickhouse_connect")

from backtrail.errors import BacktrailError
from backtrail.store.clickhouse.connection import parse_url
from backtrail.store.clickhouse.schema import MIGRATIONS, Layout
from backtrail.workspace import retention
from backtrail.workspace.copying import copy_store
from tests.store.runs import EVERYTHING, Script, add, listed


def test_urls():
    address, layout, client = parse_url("clickhouse://ada:p%40ss@db.example:9123/traces?cluster=main")
    assert (address, layout) == ("clickhouse://db.example:9123/traces", Layout("traces", "main"))
    assert (client["username"], client["password"], client["secure"]) == ("ada", "p@ss", False)

    _, layout, client = parse_url("clickhouse://default:x@abc.eu-west-1.aws.clickhouse.cloud")
    assert (layout, client["port"], client["secure"]) == (Layout("backtrail", None, True), 8443, True)

    for url in (
        "clickhouse://",
        "clickhouse://u:hunter2@h:port",
        "clickhouse://h/a`b",
        "clickhouse://h?clustre=x",
    ):
        with pytest.raises(BacktrailError, match="Bad setting") as refusal:
            parse_url(url)
        assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("layout", [Layout("db", "main"), Layout("db", cloud=True)], ids=["cluster", "cloud"])
def test_the_engine_parses_the_schema_of_each_layout(engine, layout):
    statements = [statement for migration in MIGRATIONS for statement in migration(layout)]

    formatted = [engine.store.rows("SELECT formatQuery(?)", [statement])[0][0] for statement in statements]

    on_each_server = [statement for statement in formatted if not statement.startswith("INSERT")]
    assert all(("ON CLUSTER" in statement) == bool(layout.cluster) for statement in on_each_server)
    tables = [
        sum(f"ENGINE = {kind}" in s for s in formatted) for kind in ("ReplicatedReplacing", "Distributed")
    ]
    assert tables == [7 * bool(layout.cluster)] * 2


def test_a_server_that_is_down_is_named_without_its_password_and_journals_wait(project):
    journal = Script().end().write_journal(project.home)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"clickhouse://ada:hunter2@127.0.0.1:{not_listening.getsockname()[1]}/runs"

        result = project.cli("ls", env={"BACKTRAIL_STORE": url}, code=2)

    assert result.stderr.count("\n") == 1
    assert "cannot be reached" in result.stderr
    assert "hunter2" not in result.stderr
    assert journal.exists()


def test_a_newer_store_is_refused(engine, clickhouse_url, open_workspace):
    engine.store.set_state("format", "99")
    try:
        with pytest.raises(BacktrailError, match="store format 99"):
            listed(open_workspace(store=clickhouse_url))
    finally:
        engine.store.set_state("format", str(len(MIGRATIONS)))


def test_a_run_that_another_machine_recorded_is_not_recorded_here(
    engine, clickhouse_url, open_workspace, project
):
    run = Script().end()
    run.write_journal(project.home)
    recorder = open_workspace(store=clickhouse_url)

    assert recorder.recorded_here(recorder.get(run.id))
    assert not engine.recorded_here(engine.get(run.id))


def test_a_copy_has_the_same_runs_and_history_and_can_be_repeated(clickhouse_url, open_workspace, project):
    source, target = open_workspace(), open_workspace(store=clickhouse_url)
    local = Script().llm("退款").end()
    local.write_journal(project.home)
    add(source, *(Script(days_ago=days).llm().tool(errors=["Down"]).end() for days in (1, 8, 40)))
    retention.prune(source, retention.plan(source))

    assert copy_store(source, target) == 3
    source.annotate(local.id, "score", {"name": "good", "value": 1})
    assert copy_store(source, target) == 1

    assert target.summaries(EVERYTHING) == source.summaries(EVERYTHING)
    assert target.stats(EVERYTHING, ["day", "tool"]) == source.stats(EVERYTHING, ["day", "tool"])
    assert target.recorded_here(target.get(local.id))


def test_the_commands_work_on_a_copy(project):
    pytest.importorskip("chdb")
    run = Script().llm("退款").end()
    run.write_journal(project.home)

    assert "copied 1 run" in project.cli("copy", "chdb://engine").stderr

    environment = {"BACKTRAIL_STORE": "chdb://engine", "PYTHONPROFILEIMPORTTIME": "1"}
    assert [hit["id"] for hit in project.json("search", "退款", env=environment)] == [run.id]
    timed = project.cli("sql", "SELECT llm_calls FROM runs", "--json", env=environment)
    assert timed.stdout == '{"llm_calls":1}\n'
    assert ("chdb.state" in timed.stderr, "pyarrow.lib" in timed.stderr) == (True, False)

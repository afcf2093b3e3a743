"""`clickhouse://`: the real HTTP client, and several processes on one database."""

import io
import os
import threading
import time
from types import SimpleNamespace

import pytest

from backtrail import upkeep
from backtrail.forward import Forwarder
from backtrail.forward.cursor import Cursor
from backtrail.forward.sender import Sender
from backtrail.jsontext import dumps
from backtrail.settings import Settings
from backtrail.store.base import StoreUnavailableError
from backtrail.store.folding import list_journals
from backtrail.workspace import Workspace, erasure
from tests.store.runs import Script, add, listed


@pytest.fixture
def servers(front, tmp_path):
    with (
        Workspace(Settings(home=str(tmp_path / "a"), store=front.url)) as first,
        Workspace(Settings(home=str(tmp_path / "b"), store=front.url)) as second,
    ):
        yield first, second


def test_the_commands_work_over_http(front, project):
    run = Script(user_id="o'neil\\?%s").llm("我要退款").end()
    run.write_journal(project.home)
    project.env["BACKTRAIL_STORE"] = front.url

    assert [hit["id"] for hit in project.json("search", "退款", "--user", "o'neil\\?%s")] == [run.id]
    assert project.json("sql", "SELECT llm_calls FROM runs WHERE name LIKE 'a%' -- ?") == [{"llm_calls": 1}]
    refused = project.cli("ls", env={"BACKTRAIL_STORE": front.url.replace("ada:", "ada:wrong")}, code=2)
    assert "Authentication failed" in refused.stderr
    assert "wrong" not in refused.stderr


def test_an_answer_that_is_cut_off_is_an_outage_and_no_shorter_result(front, servers):
    workspace, _ = servers
    (run_id,) = add(workspace, Script().llm().end())
    front.cut_answers = True

    for ask in (
        lambda: workspace.get(run_id),
        lambda: workspace.store.query("SELECT 1"),
        workspace.store.reclaim,
    ):
        with pytest.raises(StoreUnavailableError):
            ask()


def test_servers_divide_the_indexing_and_take_over_from_one_that_is_gone(servers, monkeypatch):
    first, second = servers
    assert first.share() == second.share() == []
    run_ids = add(first, *(Script().end() for _ in range(40)))

    first.upkeep()

    left = second.share()
    assert 0 < len(left) < 40
    assert (first.share(), first.indexer.pending()) == ([], left)
    monkeypatch.setattr("backtrail.store.clickhouse._SILENT_AFTER_S", 0)
    assert first.share(run_ids) == run_ids


@pytest.fixture
def sent(monkeypatch):
    """The names of the spans that are forwarded."""
    names = []
    monkeypatch.setattr(Sender, "deliver", lambda _, spans: names.extend(span.name for span in spans))
    return names


def test_jobs_that_come_and_go_never_take_forwarding_from_a_server(front, tmp_path, sent, monkeypatch):
    def forward_from(folder):
        (tmp_path / folder / "machine" / f"machine-{folder}").mkdir(parents=True, exist_ok=True)
        with Workspace(Settings(home=str(tmp_path / folder), store=front.url, forward=(front.address,))) as w:
            Script(folder).end().write_journal(tmp_path / folder)
            assert Forwarder(w).run_once()

    for folder in ("server", "a", "b", "c"):
        forward_from(folder)
    assert sent == ["server"]

    forward_from("server")
    monkeypatch.setattr("backtrail.store.clickhouse._SILENT_AFTER_S", 0)
    forward_from("heir")

    assert sent == ["server", "a", "b", "c", "server", "heir"]


def test_a_helper_stays_until_its_last_run_has_settled_and_gone(front, project, sent, monkeypatch):
    settings = Settings(home=str(project.home), store=front.url, forward=(front.address,))
    Script("job").end().write_journal(project.home)
    monkeypatch.setattr("backtrail.store.clickhouse._SETTLE_S", 3600)

    def pause(_):
        if not list_journals(project.home):
            monkeypatch.setattr("backtrail.store.clickhouse._SETTLE_S", 0)

    monkeypatch.setattr(upkeep, "os", SimpleNamespace(write=os.write, getpid=os.getpid))
    monkeypatch.setattr(upkeep, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pause))
    monkeypatch.setattr(upkeep, "_watch_lifeline", threading.Event.set)
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(dumps(settings))))
    upkeep.main()

    assert sent == ["job"]


def test_a_cursor_does_not_pass_over_a_slow_insert(front, servers, monkeypatch):
    workspace, _ = servers
    cursor, insert = Cursor(workspace.store, "otlp"), workspace.store._db.insert

    def overtaken(table, *rows):
        insert(table, *rows)
        if table == "hot_segments":
            cursor.move_past(cursor.waiting()[-1])

    monkeypatch.setattr("backtrail.store.clickhouse._SLOW_INSERT_S", -1)
    monkeypatch.setattr(workspace.store._db, "insert", overtaken)
    (run_id,) = add(workspace, run := Script().llm().end())

    assert [segment.run_id for segment in cursor.waiting()] == [run_id]
    assert workspace.events(run_id) == run.events


def test_two_deletions_at_once_both_happen(front, servers):
    first, second = servers
    one, other, kept = add(first, *(Script().end() for _ in range(3)))
    first.sync()

    def meanwhile(sql):
        if sql.startswith("DELETE"):
            front.before_query = lambda sql: None
            second.store.delete([other], second.indexer.words)

    front.before_query = meanwhile
    first.store.delete([one], first.indexer.words)

    assert listed(first) == [kept]


def test_a_run_that_is_indexed_while_it_is_erased_leaves_no_row(front, servers):
    first, second = servers
    (run_id,) = add(first, Script().llm().end())
    entries = list(second.indexer.entries([run_id]))

    def meanwhile(sql):
        if sql.startswith("DELETE") and ".pending " in sql:
            front.before_query = lambda sql: None
            second.store.index(entries)

    front.before_query = meanwhile
    erasure.erase(first, [run_id])

    assert first.store.rows("SELECT id FROM run_rows") == []

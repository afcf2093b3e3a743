"""`clickhouse://`: the real HTTP client, and several processes on one database."""

import pytest

from backtrail.forward import Forwarder
from backtrail.forward.sender import Sender
from backtrail.settings import Settings
from backtrail.store.base import StoreUnavailableError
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


def test_only_one_server_forwards_to_a_destination(front, tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr(Sender, "deliver", lambda _, spans: sent.append(list(spans)))
    # As if each had read the cursor before the other moved it.
    monkeypatch.setattr("backtrail.forward.cursor.Cursor.move_past", lambda *_: 1 / 0)
    settings = [Settings(home=str(tmp_path / n), store=front.url, forward=(front.address,)) for n in "ab"]
    with Workspace(settings[0]) as first, Workspace(settings[1]) as second:
        forwarders = [Forwarder(first), Forwarder(second)]
        assert all(forwarder.run_once() for forwarder in forwarders)
        add(first, Script().llm().end())

        for forwarder in forwarders:
            forwarder.run_once()

    assert len(sent) == 1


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

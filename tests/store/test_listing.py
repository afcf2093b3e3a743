"""Finding runs by reference and by filter, and how little is derived to do it."""

from datetime import date, datetime, timedelta
from unittest.mock import Mock

import pytest

import backtrail
from backtrail.errors import BacktrailError
from backtrail.settings import Price
from backtrail.store import queries
from backtrail.store.base import RunQuery
from backtrail.workspace import RunNotFoundError, indexing, retention
from tests.store.runs import EVERYTHING, Script, add, listed


def test_references_are_resolved_without_indexing(workspace):
    old, new = Script(id="ab01" * 4, days_ago=2).end(), Script(id="ab02" * 4, days_ago=1).end()
    add(workspace, old)
    workspace.sync()
    add(workspace, new, replay := Script(origin="replay").end())

    assert [workspace.resolve(ref) for ref in ("last", "last~1", "AB01", replay.id)] == [
        new.id,
        old.id,
        old.id,
        replay.id,
    ]
    assert workspace.get(new.id).id == new.id
    assert len(workspace.store.pending()) == 2
    with pytest.raises(BacktrailError, match="several runs"):
        workspace.resolve("ab0")
    for missing in ("last~2", "zz", "", "%", "\udcff"):
        with pytest.raises(RunNotFoundError):
            workspace.resolve(missing)


@pytest.mark.parametrize("recent_runs", [5000, 2])
def test_each_filter_finds_its_runs(workspace, monkeypatch, recent_runs):
    monkeypatch.setattr(queries, "_RECENT_RUNS", recent_runs)
    labels = {"tags": ["a", "it's 100%?"], "session_id": "s", "user_id": "用户", "metadata": {"n": 1}}
    special = Script("planner", days_ago=3, parent_run_id="p", origin="fork", **labels)
    special.llm(model="gpt-4o", system="Plan.").tool("map", errors=["Slow"]).tool(
        errors=["Down"], output=None
    )
    plain = [Script(tags=["a"], metadata={"n": "1"}).llm().tool().end() for _ in range(4)]
    add(workspace, special.end("failed"), *plain, rehearsal := Script(origin="chaos", **labels).end())
    prompt_hash = workspace.get(special.id).steps[0].prompt.prompt_hash
    filters = [{name: value} for name, value in labels.items()] + [
        {"name": "planner"},
        {"status": "failed"},
        {"origin": "fork"},
        {"parent_run_id": "p"},
        {"health": "unhealthy"},
        {"finding": "tool_error"},
        {"tool": "map"},
        {"model": "gpt-4o"},
        {"error_type": "Slow"},
        {"tool": "search", "error_type": "Down"},
        {"prompt_hash": prompt_hash},
        {"note": "retry.scheduled"},
        {"at_least": {"duration_ms": 400}},
        {"until": special.now + 1},
    ]

    for given in filters:
        assert listed(workspace, limit=2, **given) == [special.id], given
    assert listed(workspace, tool="search", error_type="Slow") == []
    assert listed(workspace, origin="chaos") == [rehearsal.id]
    assert listed(workspace, tags=["a"], limit=1, offset=1) == [plain[2].id]
    assert listed(workspace, since=special.now + 1) == [run.id for run in reversed(plain)]


def test_a_list_indexes_no_more_of_a_backlog_than_its_page_needs(workspace, monkeypatch):
    monkeypatch.setattr(indexing, "BATCH_RUNS", 4)
    ids = add(workspace, *(Script().end() for _ in range(20)))

    assert listed(workspace, limit=3) == ids[::-1][:3]
    for _ in range(2):
        listed(workspace, limit=3)
        workspace.diagnose(workspace.load("last"))
        assert len(workspace.store.pending()) == 12


def test_adding_a_price_reprices_old_runs_the_visible_ones_first(workspace, reopen):
    ids = add(workspace, *(Script().llm(model="house-7b").end() for _ in range(5)))
    unpriced = workspace.stats(EVERYTHING).overall
    assert (unpriced.cost_usd, unpriced.unpriced_steps) == (None, 5)

    priced = reopen(prices={"house-7b": Price(input=1, output=10)})

    assert [run.cost_usd for run in priced.summaries(RunQuery(limit=2))] == [0.002] * 2
    assert priced.get(ids[0]).cost_usd == 0.002
    assert priced.indexer.outdated() == ids[2::-1]
    assert priced.stats(EVERYTHING).overall.cost_usd == pytest.approx(0.01)


def test_a_change_reindexes_only_the_runs_that_it_touches_and_that_are_read(workspace, reopen):
    runs = [Script(days_ago=days).llm(model=model).end() for days in (0, 3) for model in ("house", "other")]
    new, new_other, old, old_other = add(workspace, *runs)
    workspace.sync()

    priced = reopen(prices={"House": Price(input=1, output=10)})
    assert priced.indexer.outdated() == [new, old]
    assert priced.stats(RunQuery(since=runs[0].events[0].ts, limit=None)).overall.cost_usd == 0.002
    assert list(priced.sql("SELECT count(*) FROM runs").rows) == [(4,)]
    retention.plan(priced)
    assert priced.indexer.outdated() == [old]
    assert list(priced.sql("SELECT sum(cost_usd) FROM runs").rows) == [(0.004,)]

    assert set(reopen(max_llm_calls=1).indexer.outdated()) == {new, new_other, old, old_other}


def test_a_run_is_judged_against_the_earlier_runs_of_its_agent(workspace):
    def long_run(name, calls):
        script = Script(name)
        for turn in range(calls):
            script.llm(f"Question {turn}", f"Answer {turn}", tokens=(10, 1))
        return script.end()

    add(workspace, *(long_run("thorough", 8) for _ in range(30)))
    ids = add(workspace, long_run("thorough", 8), long_run("thorough", 40), long_run("newcomer", 8))

    flagged = [
        any(f.kind == "many_turns" for f in workspace.diagnose(workspace.get(id)).findings) for id in ids
    ]

    assert flagged == [False, True, True]
    assert listed(workspace, finding="many_turns", limit=3)[:2] == ids[:0:-1]
    assert ids[0] not in listed(workspace, finding="many_turns")


def test_sessions_add_up_their_runs(workspace):
    runs = [
        Script(session_id="a").llm().end(),
        Script(session_id="b").end(),
        Script(session_id="a").llm().end("failed"),
    ]
    add(workspace, *runs, *(Script().end() for _ in range(9)))

    sessions = workspace.sessions(RunQuery())

    assert [(s.id, s.runs, s.failed, s.input_tokens) for s in sessions] == [
        ("a", 2, 1, 2000),
        ("b", 1, 0, None),
    ]
    assert workspace.sessions(RunQuery(limit=1, offset=1)) == sessions[1:]


def test_runs_takes_times_as_python_programs_have_them(project, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_HOME", str(project.home))
    with project.workspace() as workspace:
        old, new = add(workspace, Script(days_ago=3).end(), Script().end())

    assert [run.id for run in backtrail.runs(since="2d")] == [new]
    assert [run.id for run in backtrail.runs(until=datetime.now() - timedelta(days=1))] == [old]
    assert [run.id for run in backtrail.runs(since=date.today() - timedelta(days=1))] == [new]
    for mistake in ({"status": "Failed"}, {"tag": "prod"}, {"limit": -1}):
        with pytest.raises(BacktrailError, match="No run can match"):
            backtrail.runs(**mistake)


def test_the_command_takes_the_filters_of_the_viewer(project):
    failed = Script().llm(system="Plan.").tool(errors=["Down"], output=None).end("failed")
    with project.workspace() as workspace:
        add(workspace, failed, Script().llm().end())
    (prompt,) = project.json("stats", "--by", "prompt")

    flags = [
        "--error",
        "Down",
        "--health",
        "unhealthy",
        "--status",
        "unsuccessful",
        "--prompt",
        prompt["key"],
    ]

    assert [run["id"] for run in project.json("ls", *flags)] == [failed.id]


def test_listing_all_of_many_new_runs_does_not_list_them_after_each_batch(open_workspace, monkeypatch):
    monkeypatch.setattr("backtrail.workspace.indexing.BATCH_RUNS", 1)
    monkeypatch.setattr(queries, "listed", listing := Mock(wraps=queries.listed))
    add(workspace := open_workspace(), *(Script().end() for _ in range(30)))
    assert len(workspace.summaries(EVERYTHING)) == 30
    assert listing.call_count < 10


def test_a_tag_that_is_stored_as_a_stand_in_is_counted_at_new_prices(open_workspace):
    workspace = open_workspace()
    tags = [workspace.typed.redacted("ada@lovelace.org")]
    add(workspace, *(Script(tags=tags).llm(model="house").end() for _ in range(2)))
    workspace.sync()
    priced = open_workspace(prices={"house": Price(input=1, output=10)})
    assert priced.stats(RunQuery(tags=["ada@lovelace.org"], limit=None)).overall.cost_usd == 0.004

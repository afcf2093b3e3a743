import random

import pytest

from backtrail.locks import try_lock
from backtrail.workspace import RunNotFoundError, retention
from tests.store.runs import EVERYTHING, Script, add, found, listed


def prune(workspace):
    return retention.prune(workspace, retention.plan(workspace))


def bulky_runs(count, days_ago):
    draw = random.Random(days_ago)
    return [Script(days_ago=days_ago).tool(output=draw.randbytes(30_000).hex()).end() for _ in range(count)]


def test_what_goes_cold_what_goes_and_what_is_kept(workspace):
    fresh, cold, expired = (Script(days_ago=days).llm(f"needle {days}").end() for days in (6, 8, 38))
    trial = Script(days_ago=39, origin="chaos", parent_run_id=fresh.id).end("failed")
    looping = Script(days_ago=50)
    for _ in range(4):
        looping.tool(input={"q": "same"})
    parent, scored, pinned = (Script(days_ago=50).end() for _ in range(3))
    fork = Script(days_ago=50, origin="fork", parent_run_id=parent.id).end()
    kept = add(workspace, Script(days_ago=50).end("failed"), looping.end(), parent, fork, scored, pinned)
    add(workspace, fresh, cold, expired, trial)
    workspace.annotate(scored.id, "score", {"name": "good", "value": 1})
    workspace.annotate(pinned.id, "pin")

    plan = retention.plan(workspace)
    assert (plan.cold, plan.expired, plan.kept) == ([cold.id], [trial.id, expired.id], 6)
    assert len(listed(workspace)) == 9
    retention.prune(workspace, plan)

    assert set(listed(workspace)) == {fresh.id, cold.id, *kept}
    assert workspace.events(workspace.resolve(cold.id[:8])) == cold.events
    assert found(workspace, "needle") == [fresh.id, cold.id]
    with pytest.raises(RunNotFoundError):
        workspace.get(expired.id)
    again = retention.plan(workspace)
    assert again.cold == again.expired == []


def test_a_run_that_is_scored_after_the_plan_was_made_stays(workspace):
    (run_id,) = add(workspace, Script(days_ago=40).end())
    plan = retention.plan(workspace)
    workspace.annotate(run_id, "score", {"name": "good"})

    assert retention.prune(workspace, plan).expired == []
    assert listed(workspace) == [run_id]


def test_a_run_that_is_scored_at_the_last_moment_stays(workspace, monkeypatch):
    (run_id,) = add(workspace, Script(days_ago=40).end())
    delete = workspace.store.delete

    def score_and_then_delete(*args, **options):
        workspace.annotate(run_id, "score", {"name": "good", "value": 1})
        return delete(*args, **options)

    monkeypatch.setattr(workspace.store, "delete", score_and_then_delete)

    assert (prune(workspace).expired, listed(workspace)) == ([], [run_id])


def test_an_old_run_that_another_machine_still_ships_stays(workspace):
    service, abandoned = Script(days_ago=40), Script(days_ago=40)
    add(workspace, service, abandoned)
    add(workspace, service.emit("event", after_ms=39 * 86_400_000))

    assert prune(workspace).expired == [abandoned.id]


def test_a_run_that_is_still_recording_stays(workspace, project):
    run = Script(days_ago=40).llm()
    with run.write_journal(project.home).open("ab") as file:
        assert try_lock(file.fileno())
        workspace.sync()

        assert prune(workspace).expired == []


def test_daily_statistics_outlive_their_runs(workspace):
    add(workspace, *(Script(days_ago=days).llm().tool(errors=["Down"]).end() for days in (1, 40, 40, 45)))

    def figures():
        stats = workspace.stats(EVERYTHING, ["day", "tool"])
        days = [(day.key, day.runs, day.cost_usd, day.retries) for day in stats.run_groups["day"]]
        return days, stats.call_groups["tool"][0].calls, stats.errors, stats.overall.duration_ms.mean

    before = figures()
    assert len(prune(workspace).expired) == 3

    assert figures() == before
    assert workspace.stats(EVERYTHING).pruned_runs == 3


def test_a_prune_that_is_cut_short_at_any_statement_loses_nothing(reopen, monkeypatch):
    workspace = reopen()
    cold, expired = Script(days_ago=8).llm().end(), Script(days_ago=40).llm().end()
    add(workspace, cold, expired)
    workspace.sync()
    if workspace.settings.store:
        from backtrail.store.clickhouse.connection import Connection

        steps = [(Connection, "command"), (Connection, "insert")]
    else:
        from backtrail.store.sqlite import bodies, derived

        steps = [(derived, "add_cells"), (bodies, "drop_unused"), (bodies, "save")]

    for allowed in range(100):
        with monkeypatch.context() as patch:
            _interrupt_after(allowed, steps, patch)
            try:
                prune(workspace)
                break
            except KeyboardInterrupt:
                pass
        assert workspace.events(cold.id) == cold.events

    assert allowed > 2
    stats = workspace.stats(EVERYTHING)
    assert (listed(workspace), stats.overall.runs, stats.pruned_runs) == ([cold.id], 2, 1)


def _interrupt_after(allowed, steps, patch):
    calls = iter(range(allowed))

    def limited(function):
        def call(*args):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return function(*args)

        return call

    for owner, name in steps:
        patch.setattr(owner, name, limited(getattr(owner, name)))


def test_space_returns_and_cold_runs_share_what_they_repeat(workspace):
    manual = random.Random(1).randbytes(15_000).hex()
    add(workspace, *bulky_runs(40, 40), *(Script(days_ago=8).llm(system=manual).end() for _ in range(40)))

    done = prune(workspace)

    assert done.bytes_before > 1_200_000
    assert done.bytes_after < 400_000


def test_the_size_cap_takes_the_oldest_runs_and_no_more_than_it_must(reopen):
    workspace = reopen(max_store_mb=1)
    ids = add(workspace, *bulky_runs(30, 2), *bulky_runs(30, 1))

    done = prune(workspace)

    assert 0.75 * 2**20 < done.bytes_after <= 2**20
    assert done.over_cap == ids[: len(done.over_cap)]
    assert listed(workspace, limit=None)[::-1] == ids[len(done.over_cap) :]


def test_upkeep_deletes_only_under_a_policy(workspace, reopen, project):
    Script(days_ago=400).end().write_journal(project.home)

    workspace.upkeep()
    assert len(listed(workspace)) == 1
    reopen(auto_prune=True).upkeep()
    assert listed(workspace) == []


def test_the_command_asks_first(project):
    old = Script(days_ago=40).end()
    for run in (old, Script(days_ago=3).end()):
        run.write_journal(project.home)

    assert old.id[:8] in project.cli("prune", "--dry-run").stdout
    project.cli("prune", stdin="n\n")
    assert "--yes" in project.cli("prune", code=2).stderr
    assert "Bad setting" in project.cli("prune", "--yes", "--cold-after", "-1", code=2).stderr
    assert len(project.json("ls")) == 2

    (done,) = project.json("prune", "--yes", "--cold-after", "1")

    assert (done["expired"], len(done["cold"])) == ([old.id], 1)

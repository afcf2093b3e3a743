"""Events that are imported, received, shipped or annotated."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.forward.cursor import Cursor
from backtrail.model.events import as_body, encode_events
from backtrail.store.base import Segment
from backtrail.store.segments import events_of, from_journal
from backtrail.workspace import RunNotFoundError, indexing
from tests.store.runs import EVERYTHING, Script, add, listed


def test_add_says_what_was_new_and_derives_nothing(workspace):
    run, other = Script().llm().tool().end(), Script().end()

    first = workspace.add(run.events[:3])
    second = workspace.add(run.events[1:] + other.events + other.events)

    assert (first.events, first.new_run_ids) == (run.events[:3], [run.id])
    assert (second.events, second.new_run_ids) == (run.events[3:] + other.events, [other.id])
    assert workspace.add(run.events).events == []
    assert workspace.events(run.id) == run.events
    assert {run_id for run_id, _ in workspace.store.pending()} == {run.id, other.id}


def test_a_resent_call_counts_once_though_its_body_is_numbered_differently(workspace):
    run = Script().llm().end()
    add(workspace, run)

    assert workspace.add([replace(run.events[1], body=as_body({"messages": []}))]).events == []


def test_writers_that_race_with_readers_store_each_event_once(reopen):
    runs = [Script().llm().tool().end() for _ in range(6)]
    first, second = reopen(), reopen()

    def send(job):
        workspace = (first, second)[job % 2]
        workspace.add(event for run in runs for event in run.events[job % 3 :])
        workspace.summaries(EVERYTHING)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(8)))

    assert [len(first.events(run.id)) for run in runs] == [6] * 6
    overall = first.stats(EVERYTHING).overall
    assert (overall.runs, overall.input_tokens) == (6, 6000)


def test_a_late_root_moves_the_run_to_its_real_start(workspace):
    run = Script(days_ago=2)
    run.now += 86_400
    run.llm().end()
    between = Script(days_ago=1.5).end()
    workspace.add(run.events[1:] + between.events)
    assert listed(workspace) == [run.id, between.id]

    workspace.add(run.events[:1])

    assert listed(workspace) == [between.id, run.id]
    assert workspace.stats(EVERYTHING).overall.runs == 2


def test_folded_segments_may_repeat_overlap_and_come_in_any_order(workspace):
    run = Script().llm().tool().end()
    data = encode_events(run.events)
    cuts = [len(encode_events(run.events[:index])) for index in range(7)]

    for start, end in [(4, 6), (0, 2), (0, 2), (1, 5), (0, 3)]:
        segment = Segment(run.id, "main", cuts[start], cuts[end], data[cuts[start] : cuts[end]])
        workspace.store.append([from_journal(segment)])
        workspace.sync()

    assert workspace.events(run.id) == run.events
    assert workspace.add(run.events).events == []


def test_each_destination_has_a_cursor_that_outlives_packing_and_restarts(workspace, reopen):
    run = Script().llm().tool().end()
    for start in (0, 2, 4):
        workspace.add(run.events[start : start + 2])
    workspace.sync()

    cursor = Cursor(workspace.store, "otlp")
    first = cursor.waiting(limit=2)
    assert events_of(first)[0] == run.events[:4]
    assert cursor.waiting(limit=2) == first
    cursor.move_past(first[-1])

    rest = Cursor(reopen().store, "otlp").waiting()
    assert events_of(rest)[0] == run.events[4:]
    cursor.move_past(rest[-1])
    cursor.move_past(first[-1])
    assert cursor.waiting() == []
    assert events_of(Cursor(workspace.store, "fleet").waiting())[0] == run.events


def test_an_annotation_is_redacted_and_reaches_lists_without_a_body_being_opened(workspace, monkeypatch):
    (run_id,) = add(workspace, Script(metadata={"evaluation": "e1", "case": [1]}).llm().end())
    before = workspace.version(run_id)

    workspace.annotate(run_id, "score", {"name": "good", "value": True, "comment": "ask ada@lovelace.org"})

    assert workspace.version(run_id) != before
    workspace.sync()
    monkeypatch.setattr(workspace.store, "read", lambda ids: pytest.fail("a body was read") if ids else [])
    (summary,) = workspace.summaries(replace(EVERYTHING, metadata={"evaluation": "e1"}))
    assert summary.metadata == {"evaluation": "e1", "case": [1]}
    assert [(score.name, score.value) for score in summary.scores] == [("good", True)]
    assert "lovelace" not in summary.scores[0].comment


def test_annotating_an_unknown_run_makes_none(workspace):
    with pytest.raises(RunNotFoundError):
        workspace.annotate("0" * 16, "pin")


def test_only_this_folders_journals_make_a_run_recorded_here(workspace, project):
    local, imported, shipped = (Script(origin="recorded", command=["agent"]).end() for _ in range(3))
    local.write_journal(project.home)
    add(workspace, imported, local)
    lines = encode_events(shipped.events)
    workspace.store.append([from_journal(Segment(shipped.id, "main", 0, len(lines), lines))])
    workspace.annotate(imported.id, "pin")
    workspace.add(Script(id=local.id).emit("score", {"name": "good"}).events[1:])

    assert [workspace.recorded_here(workspace.get(run.id)) for run in (local, imported, shipped)] == [
        True,
        False,
        False,
    ]

    borrowed = Script(id=local.id, origin="recorded", command=["other"])
    assert not workspace.recorded_here(workspace.build(borrowed.events))
    add(workspace, borrowed)
    assert not workspace.recorded_here(workspace.get(local.id))


def test_a_senseless_run_holds_up_no_other(workspace, warnings):
    good, bad = Script().llm().end(), Script().emit("content", {"table": "t"}, [1]).end()
    huge = Script(at=1e300).llm(tokens=(2**70, 1)).emit("score", {"name": 7, "value": {"a": 1}}).end()
    add(workspace, good, bad, huge)

    assert set(listed(workspace)) == {good.id, bad.id, huge.id}
    assert workspace.stats(EVERYTHING, ["day"]).overall.input_tokens == 1000
    assert any(bad.id in warning for warning in warnings)
    with pytest.raises(BacktrailError, match="make no sense"):
        workspace.get(bad.id)


def test_values_that_no_column_holds_hold_up_no_list(workspace):
    scored = Script().emit("score", {"name": "huge", "value": 10**400}).llm(tokens=(-5, 1)).end()
    add(workspace, scored, Script().end(["no", "status"]), Script().end(None))

    overall = workspace.stats(EVERYTHING).overall

    assert (overall.runs, overall.input_tokens) == (3, None)


def test_upkeep_does_not_read_a_long_open_run_again_at_each_new_event(open_workspace, monkeypatch):
    monkeypatch.setattr(indexing, "_LONG_RUN_EVENTS", 2)
    monkeypatch.setattr(indexing, "_REST_PER_EVENT_S", 1000)
    workspace, long, short = open_workspace(), Script().tool(), Script()
    add(workspace, long, short)
    workspace.upkeep()

    add(workspace, long.end(), short.end())
    workspace.upkeep()

    assert workspace.indexer.pending() == [long.id]
    assert listed(workspace, status="ok") == [short.id, long.id]

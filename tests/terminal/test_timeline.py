"""The rows, the split of time and the totals that the terminal and the web pages both draw."""

import pytest

from backtrail.analysis.news import News
from backtrail.analysis.timeline import time_split, tool_totals
from backtrail.analysis.transcript import transcript
from backtrail.analysis.waterfall import waterfall
from tests.support.stories import Story, trip


def outline(run):
    return ["  " * row.depth + row.label for row in waterfall(run)]


def test_time_in_which_calls_overlap_is_counted_once():
    story = Story().model(ms=100)
    for _ in range(3):
        story.tool("fetch", {}, "page", ms=200).wait(-200)
    story.wait(250)
    run = story.end().run()

    split, (fetch,) = time_split(run), tool_totals(run)
    assert (split.total_ms, split.model_ms, split.tool_ms, split.other_ms) == pytest.approx(
        (350, 100, 200, 50), abs=0.1
    )
    assert (fetch.calls, fetch.total_ms) == pytest.approx((3, 200), abs=0.1)


def test_a_model_call_inside_a_tool_is_model_time():
    story = Story()
    story.emit("tool.call.start", "outer", {"name": "research"})
    story.parent = "outer"
    story.model(ms=900).wait(100)
    story.emit("tool.call.end", "outer")
    run = story.end().run()

    assert (time_split(run).model_ms, time_split(run).tool_ms) == pytest.approx((900, 100), abs=0.1)
    assert outline(run) == ["research", "  gpt-4o"]


def test_errors_are_counted_by_type_with_results_that_report_a_failure():
    refused = {"status": "error", "error_type": "HTTP 429"}
    run = (
        Story()
        .tool("pay", {}, "done", failures=[refused] * 2)
        .tool("pay", {}, {"success": False})
        .end()
        .run()
    )
    (pay,) = tool_totals(run)
    assert (pay.calls, pay.retries, pay.errors) == (2, 2, {"HTTP 429": 2, "reported failure": 1})


def test_the_wait_of_an_sdk_that_retries_by_itself_is_the_gap_between_attempts():
    story = trip(attempts=2)
    story.events = [event for event in story.events if event.type != "retry.scheduled"]
    assert [row.duration_ms for row in waterfall(story.run()) if row.kind == "wait"] == pytest.approx(
        [200], abs=0.1
    )


def test_a_run_without_times_keeps_its_order_and_claims_no_time():
    timed, untimed = trip().run(), trip(timed=False).run()
    assert outline(untimed) == outline(timed)
    assert {(row.start_ms, row.duration_ms) for row in waterfall(untimed)} == {(None, None)}
    assert time_split(untimed).model_ms is None
    assert tool_totals(untimed)[0].total_ms is None


def test_orphans_cycles_and_deep_nesting_all_get_their_rows():
    story = Story()
    parents = {"orphan": "missing", "hen": "egg", "egg": "hen"} | {f"s{n}": f"s{n - 1}" for n in range(2000)}
    for name, story.parent in parents.items():
        story.emit("span.start", name, {"name": name})
    rows = waterfall(story.run())
    assert sorted(row.label for row in rows) == sorted(parents)
    assert max(row.depth for row in rows) == 1999


def test_an_event_that_lacks_its_usual_labels_is_listed_as_it_is():
    story = Story()
    story.emit("circuit.open", attrs={"name": "map"})
    story.emit("vendor.thing", metrics={"n": 2})
    assert outline(story.run()) == ["circuit.open name=map", "vendor.thing n=2"]


def test_the_transcript_holds_calls_that_no_model_asked_for():
    assert [(entry.step, entry.label) for entry in transcript(trip().run())] == [
        (None, "system"),
        (None, "user"),
        (1, "thought"),
        (1, "action"),
        (2, "result"),
        (3, "action"),
        (3, "result"),
        (4, "reply"),
    ]


def test_following_event_by_event_tells_everything_once():
    story, news = trip(), News()
    events, rows, entries = story.events, [], []
    for known in range(1, len(events) + 1):
        story.events = events[:known]
        rows += news.rows(story.run())
        entries += news.entries(story.run())

    whole = waterfall(story.run())
    assert {(row.id, row.status) for row in whole} <= {(row.id, row.status) for row in rows}
    assert len({(row.id, row.status) for row in rows}) == len(rows)
    assert not [row for row in rows if "inferred" in row.marks]
    assert [entry for entry in entries if entry.label != "error"] == transcript(story.run())


def test_a_disk_whose_clock_is_behind_does_not_move_a_run_s_start():
    story = Story().tool("fetch", {}, "page", ms=200).end()
    started_at = story.run().started_at
    story.wait(-3_600_000)
    story.emit("journal.closed")
    assert story.run().started_at == started_at

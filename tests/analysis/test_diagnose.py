import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.analysis.diagnosis.kinds import KINDS
from backtrail.model.findings import Usual
from tests.support.chats import call, diagnosed, kinds, only, run_of, say, tool, user, why
from tests.support.stories import TIMEOUT, Story, trip


def chatty(turns=6, **model):
    story = Story()
    for turn in range(turns):
        story.say("user", f"Question {turn}").model("Answer.", **model)
    return story.end().run()


def test_the_default_budgets():
    run = chatty(usage=(1700, 5), ms=10_500)
    assert kinds(diagnosed(run)) == {"heavy_tokens": "medium", "many_turns": "medium", "slow_call": "low"}
    assert diagnosed(chatty(5, usage=(1995, 5), ms=9_900)).findings == []
    assert diagnosed(run, max_tokens=20_000, max_llm_calls=6, slow_call_s=11).findings == []


def test_only_a_departure_from_the_usual_is_reported():
    usual = Usual(runs=50, tokens=12_000, llm_calls=7, slowest_llm_call_ms=12_000)
    assert diagnosed(chatty(usage=(1700, 5), ms=10_500), usual).findings == []
    assert "usual" in only(diagnosed(chatty(12), usual), "many_turns").summary


def test_heavy_tokens_names_the_part_that_grew():
    story = Story().say("user", "Read it").model(calls=[("read", {})]).tool("read", {}, "word " * 9000)
    diagnosis = diagnosed(story.model("Read.", usage=(11_000, 5)).end().run())
    assert "the results of read" in only(diagnosis, "heavy_tokens").suggestion
    assert kinds(diagnosis)["context_growth"] == "low"


def test_the_trip_planners_story():
    diagnosis = diagnosed(trip().run())
    assert kinds(diagnosis) == {
        "fallback": "medium",
        "circuit_open": "medium",
        "waiting": "medium",
        "retries": "low",
    }
    assert diagnosis.suspects[0].step == 3
    for words in (
        "injected fault: timeout",
        "3 failed attempts",
        "waited 400ms",
        "circuit",
        "83% went on map.route",
    ):
        assert words in diagnosis.story
    assert only(diagnosis, "retries").evidence.startswith("timeout after 2.00s, waited 200ms, timeout")
    assert "shorter timeout" in only(diagnosis, "waiting").suggestion


def test_a_storm_of_429s_has_its_own_remedy():
    busy = {"status": "error", "error_type": "RateLimitError", "http_status": 429}
    run = Story().tool("geo", {}, "ok", failures=[busy] * 5).end().run()
    assert "fewer calls at once" in only(diagnosed(run), "retry_storm").suggestion


def test_stops_are_reported_without_a_crash():
    story = Story().say("user", "Go").model("Going.")
    story.emit("budget.exceeded", attrs={"resource": "tokens", "limit": 10, "used": 25, "stopped": True})
    assert kinds(diagnosed(story.end("failed").run())) == {"budget_exceeded": "high"}
    run = Story().say("user", "Go").model("Going.").end("failed", error_type="GraphRecursionError").run()
    assert kinds(diagnosed(run)) == {"turn_limit": "high"}


def test_a_cost_budget_that_could_not_be_counted_says_so():
    story = Story().say("user", "Go").model("Going.")
    story.emit("budget.exceeded", attrs={"resource": "cost", "limit": 0.25, "used": None, "stopped": True})
    assert "has no price" in only(diagnosed(story.end("failed").run()), "budget_exceeded").summary


def test_a_failed_check_opens_the_story():
    story = Story().say("user", "2 + 2?").model("2").end()
    story.emit("score", attrs={"name": "toxic", "value": False})
    assert diagnosed(story.run()).health == "healthy"
    story.emit("score", attrs={"name": "passed", "value": False, "comment": "wrong_answer"})
    story.emit("score", attrs={"name": "check.contains", "value": False, "comment": "Expected 4"})
    diagnosis = diagnosed(story.run())
    assert diagnosis.story.startswith("The run failed its check “contains”: “Expected 4”.")
    assert (kinds(diagnosis), diagnosis.suspects[0].step) == ({"failed_check": "high"}, 1)


def test_a_bisect_outranks_the_rules():
    story = trip()
    story.emit("bisect.result", attrs={"verdict": "found", "step": 2})
    diagnosis = diagnosed(story.run())
    assert [suspect.step for suspect in diagnosis.suspects[:2]] == [2, 3]
    assert diagnosis.story.startswith("A bisect proved that step 2")


def test_muting_a_kind_takes_it_out_of_health_and_suspects():
    diagnosis = diagnosed(run_of(user("Go"), call("search", {}, "x") * 3), mute=("loop",))
    assert (diagnosis.findings, diagnosis.health) == ([], "healthy")
    assert 4 not in [suspect.step for suspect in diagnosis.suspects]


@pytest.mark.parametrize("content", ["preview", "none"])
def test_content_that_was_not_kept_is_no_fault(content):
    story = Story(content=content).say("user", "Total of…")
    for _ in range(3):
        story.model(calls=[("read", {"path": "long…"})]).tool("read", {"path": "long…"}, '{"rows": [1…')
    assert diagnosed(story.model("It is $128,437.").end().run()).findings == []
    assert "tool_error" in kinds(diagnosed(story.tool("read", failures=[TIMEOUT]).run()))


def test_work_that_a_director_had_to_ask_for_again_is_the_first_suspect():
    order = say("Please open the timetable page and report the last train.", "lead")
    diagnosis = why(
        user("When is the last train?"),
        say("Find the railway's site first.", "lead"),
        say("I found the site.", "browser"),
        order,
        say("I opened an advert.", "browser"),
        order,
    )
    assert (diagnosis.findings, diagnosis.suspects[0].message_index) == ([], 4)


def test_many_faults_give_few_findings():
    turns = [call(f"tool_{n}", {}, "Error: no") for n in range(500)]
    assert len(why(user("Go"), *turns).findings) == 5


def test_tracing_stops_at_its_stated_limit():
    answers = [
        why(user("Sum?"), call("read", {}, "4 " * size), say("It is $128,437.")) for size in (9, 10**6)
    ]
    assert [diagnosis.health for diagnosis in answers] == ["unhealthy", "healthy"]


def test_every_kind_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "diagnosis.md").read_text(encoding="utf-8")
    assert set(KINDS) <= set(re.findall(r"`(\w+)`", manual))


_TEXT = st.lists(
    st.sampled_from(
        [
            "Error: ",
            "$",
            "1",
            "0",
            "9" * 400,
            ",",
            ".",
            " ",
            " * ",
            " = ",
            "%",
            "万",
            "ID ",
            "A-1234",
            "```",
            "{",
            "\x00",
            "but",
            "total ",
            "²",
            "٣",
        ]
    ),
    max_size=8,
).map("".join)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["id", "amount", "error", "type", "properties", "required", "enum"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)
_TURN = _TEXT.map(user) | _TEXT.map(say) | st.builds(call, st.sampled_from(["pay", "get", ""]), _JSON, _JSON)


@given(st.lists(_TURN, min_size=1, max_size=8), _JSON)
def test_no_detector_fails_on_odd_data(turns, schema):
    diagnosis = why(*turns, tools=[tool("pay", properties=schema)])
    assert diagnosis.story
    assert {found.kind for found in diagnosis.findings} <= set(KINDS) - {"detector_failed"}

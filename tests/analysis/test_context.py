import pytest

from backtrail.analysis.context import context_of
from backtrail.analysis.diff.requests import compare_requests
from backtrail.errors import BacktrailError
from backtrail.settings import Settings
from tests.support.chats import call, diagnosed, kinds, only, run_of, say, tool, user
from tests.support.stories import Story

RULES = "Follow the rules. " * 300


def requests(*histories):
    story = Story()
    for history in histories:
        messages = [{"role": role, "text": text} for role, text in history]
        story.emit(
            "llm.request",
            span := story.new_span(),
            {"name": "m", "protocol": "native"},
            body={"messages": messages},
        )
        story.emit(
            "llm.response", span, {"body": "reply"}, body={"message": {"role": "assistant", "text": "a"}}
        )
    return story.end().run()


def test_an_embedding_between_two_turns_is_no_turn():
    story = Story().say("user", "Hi").model("Hello")
    labels = {"name": "embed", "protocol": "openai.embeddings"}
    story.emit("llm.request", span := story.new_span(), labels, body={"input": "a query"})
    story.emit("llm.response", span, {}, {"input_tokens": 2})
    turns = context_of(story.say("user", "More").model("Yes").end().run(), Settings())
    assert [(turn.step, turn.kept_messages) for turn in turns] == [(1, None), (3, 1)]


def test_parts_add_up_to_the_providers_count_and_resent_parts_keep_their_size():
    story = (
        Story().say("system", "Be brief.").say("user", "Read it").model(calls=[("read", {})], usage=(100, 5))
    )
    story.tool("read", {}, "word " * 400).model("Read.", usage=(700, 5), metrics={"cache_read_tokens": 64})
    first, second = context_of(story.end().run(), Settings(context_windows={"gpt-4o": 1000}))
    assert [sum(turn.parts.values()) for turn in (first, second)] == [100, 700]
    assert second.parts["system"] == first.parts["system"]
    assert second.parts["tool:read"] > 590
    assert (second.cache_read_tokens, second.window, second.kept_messages, second.estimated) == (
        64,
        1000,
        2,
        False,
    )


def test_a_transcripts_tokens_are_marked_as_estimates():
    turn = context_of(run_of(user("你好"), call("f", {}, "r"), say("好"), tools=[tool("f")]), Settings())[-1]
    assert (turn.estimated, turn.cache_read_tokens) == (True, None)
    assert {"schemas", "user"} <= set(turn.parts)


def test_nearness_to_the_window():
    run = Story().say("user", "Hi").model("Hello", usage=(900, 5)).end().run()
    assert "90%" in only(diagnosed(run, context_windows={"gpt-4o": 1000}), "context_near_limit").summary
    assert diagnosed(run).findings == []


def test_a_changed_prefix_breaks_the_cache():
    def timed(second):
        return requests(
            [("system", f"It is 09:00. {RULES}"), ("user", "q")],
            [("system", f"It is {second}. {RULES}"), ("user", "q"), ("assistant", "a"), ("user", "r")],
        )

    assert "09:05" in only(diagnosed(timed("09:05")), "cache_broken").evidence
    assert diagnosed(timed("09:00")).findings == []
    changed = compare_requests(timed("09:05"), 1, 2).messages[0]
    assert [(piece.op, piece.text) for piece in changed.words if piece.op != "same"] == [
        ("removed", "00"),
        ("added", "05"),
    ]


def test_dropped_history_is_told_from_another_conversation():
    first = [("system", "s"), ("user", "I am allergic to nuts"), ("assistant", "b"), ("user", "r")]
    trimmed = requests(first, [("system", "s"), ("user", "r"), ("assistant", "a"), ("user", "t")])
    assert "allergic" in only(diagnosed(trimmed), "history_dropped").evidence
    assert kinds(diagnosed(requests(first, [("system", "s"), ("user", "new topic")]))) == {}


def test_comparing_a_step_that_is_no_request():
    with pytest.raises(BacktrailError, match=r"Step 2 is not a model call.*1, 3"):
        compare_requests(run_of(user("q"), call("f", {}, "r"), say("a")), 1, 2)

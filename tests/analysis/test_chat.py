import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.assemble import assemble
from backtrail.errors import BacktrailError
from backtrail.formats import chat
from backtrail.model.events import encode_events
from tests.support.chats import call, run_of, say, user


@given(
    st.lists(
        st.sampled_from([user("hi"), say("ok"), say(""), call("f", {}, "r"), call("f", {}, "r")[1:]]),
        min_size=1,
    )
)
def test_every_message_is_in_the_transcript_once_and_in_order(turns):
    indexes = [line.message.source_index for line in run_of(*turns).transcript]
    assert indexes == list(range(sum(map(len, turns))))


def test_anthropic_blocks_system_and_tools_are_read():
    use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "台北"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "no signal", "is_error": True}
    run = run_of(
        user("天氣?"),
        [{"role": "assistant", "content": [{"type": "thinking", "thinking": "look"}, use]}],
        [{"role": "user", "content": [result, {"type": "text", "text": "快點"}]}],
        say("抱歉"),
        system=[{"type": "text", "text": "Be brief."}],
        tools=[{"name": "weather", "input_schema": {"type": "object"}}],
        model="claude",
    )
    assert [(step.name, step.status, step.message_index) for step in run.steps] == [
        ("claude", "ok", 1),
        ("weather", "error", 2),
        ("claude", "ok", 3),
    ]
    assert [(line.message.role, line.message.source_index) for line in run.transcript] == [
        ("system", None), ("user", 0), ("assistant", 1), ("tool", 2), ("user", 2), ("assistant", 3),
    ]  # fmt: skip
    assert run.steps[0].prompt.tools[0].parameters == {"type": "object"}
    assert (run.duration_ms, run.input_tokens, run.answer) == (None, None, "抱歉")


def test_roles_in_other_spellings_and_numeric_ids_are_read():
    request = {"id": 7, "function": {"name": "f", "arguments": {"x": 1}}}
    run = run_of(
        [{"role": "Human", "content": "go"}, {"role": "AI", "tool_calls": [request]}],
        [{"role": "TOOL", "tool_call_id": 7, "content": {"y": 2}}],
    )
    assert (run.steps[1].input, run.steps[1].output) == ({"x": 1}, {"y": 2})


def test_the_same_content_gives_the_same_events_and_other_content_another_id():
    first = chat.to_events(user("a") + say("b"))
    assert first == chat.to_events({"messages": user("a") + say("b")})
    assert first[0].run_id != chat.to_events(user("a") + say("c"))[0].run_id


def test_size_follows_the_transcript_and_not_its_square():
    short, long = (len(encode_events(chat.to_events((user("q") + say("a")) * n))) for n in (200, 400))
    assert long < short * 2.1


@pytest.mark.parametrize("bad", ["text", {"content": "no role"}, {"role": "assistant", "tool_calls": [3]}])
def test_a_bad_message_is_named(bad):
    with pytest.raises(BacktrailError, match="Message 1 of the transcript"):
        assemble(chat.to_events([*user("hi"), bad]))

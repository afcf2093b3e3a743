"""What only the whole trace tells, however its spans arrive."""

from contextlib import suppress
from itertools import permutations

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backtrail.analysis.diagnosis import diagnose
from backtrail.errors import BacktrailError
from backtrail.formats.traces import names
from backtrail.formats.writing import FORMATS, write
from backtrail.settings import Settings
from tests.support.spans import TRACE, chat, span, text, traces, weather_run

HELLO = chat([text("user", "hi")], text("assistant", "hello"))
BARE = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
TOKENS = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}


def test_any_order_with_duplicates_gives_the_same_run(read):
    for order in permutations(weather_run()):
        [run] = read(*map(traces, order), traces(*order[:2]), traces(order[3]))
        assert (run.id, run.name, run.status, run.duration_ms) == (TRACE, "forecaster", "ok", 8000)
        assert [step.name for step in run.steps] == ["gpt-4o", "weather", "gpt-4o"]
        assert (run.input_tokens, run.output_tokens) == (30, 5)
        assert [line.message.text for line in run.transcript] == ["北京天气如何？", "", "晴", "今天是晴天。"]


def test_spans_with_no_root_are_a_run(read):
    [run] = read(traces(*weather_run()[1:]))
    assert (run.name, len(run.steps), run.answer) == ("shop", 3, "今天是晴天。")
    assert run.reason == "its root span has not arrived"


def test_a_span_with_a_remote_parent_is_a_root(read):
    [run] = read(traces(span(1, 99, HELLO, flags=0x301)))
    assert run.reason == "completed"


def test_parents_that_form_a_circle_still_open(read):
    [run] = read(traces(span(1, 2), span(2, 1), span(3, 3, HELLO)))
    assert [part.parent_id for part in (*run.spans, *run.steps)].count(None) == 2


def test_an_agent_that_speaks_in_messages_has_words_for_its_input_and_answer(read):
    [run] = read(traces(span(1, None, HELLO | {"gen_ai.operation.name": "invoke_agent"})))
    assert (run.input, run.answer) == ("hi", "hello")


def test_a_vercel_parent_adds_no_tokens(read):
    parent = {"ai.operationId": "ai.generateText", "ai.usage.promptTokens": 20, "ai.model.id": "gpt-4o"}
    [run] = read(traces(span(1, None, parent, at=(1, 9)), span(2, 1, HELLO), span(3, 1, HELLO)))
    assert (len(run.steps), run.input_tokens) == (2, 20)


def test_two_instrumentors_one_inside_the_other_are_one_step(read):
    [run] = read(traces(span(1, None, HELLO, at=(1, 9)), span(2, 1, at=(2, 8)), span(3, 2, BARE | TOKENS)))
    [step] = run.steps
    assert (step.usage.input_tokens, step.prompt.messages[0].text, run.answer) == (10, "hi", "hello")


def test_two_instrumentors_side_by_side_are_one_step_but_a_reused_id_is_not(read):
    reply_id = {"gen_ai.response.id": "r1"}
    [run] = read(
        traces(span(1, at=(1, 9)), span(2, 1, BARE | TOKENS | reply_id), scope="sdk"),
        traces(span(3, 1, HELLO | reply_id, at=(2.1, 2.4)), span(4, 1, HELLO | reply_id), scope="other"),
    )
    assert [step.reply.message.text for step in run.steps] == ["hello", "hello"]
    assert run.input_tokens == 20


def test_a_model_span_around_several_calls_is_only_a_span(read):
    [run] = read(traces(span(1, None, BARE | TOKENS, at=(1, 9)), span(2, 1, HELLO), span(3, 1, HELLO)))
    assert (len(run.spans), len(run.steps), run.input_tokens) == (1, 2, 20)


def test_tokens_that_only_wrappers_report_count_once(read):
    agent = {"gen_ai.operation.name": "invoke_agent"} | TOKENS
    wrappers = traces(span(1, None, agent, at=(1, 9)), span(2, 1, agent, at=(2, 8)))
    for records in ([wrappers], [wrappers, traces(span(3, 2, BARE))]):
        [run] = read(*records)
        assert (len(run.llm_steps), run.input_tokens) == (1, 10)


KEYS = sorted(
    {key for table in vars(names).values() if isinstance(table, tuple) for key in table}
    | {key for keys in (*names.USAGE.values(), *names.RUN_LABELS.values()) for key in keys}
    | {"events", "llm.input_messages.0.message.content", "llm.input_messages.0.message.content.0.x"}
)
WORDS = st.sampled_from(
    [
        "role",
        "content",
        "parts",
        "type",
        "tool_call",
        "tool",
        "name",
        "messages",
        "choices",
        "function",
        "{",
        "$bt",
    ]
)
VALUES = st.recursive(
    WORDS | st.integers(-5, 10**18) | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
SPANS = st.builds(
    lambda number, parent, kind, attributes: span(number, parent, {names.KIND[0]: kind} | attributes),
    st.integers(1, 4),
    st.integers(0, 4),
    st.sampled_from(["llm", "tool", "agent", "chain"]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=8),
)


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(spans=st.lists(SPANS, min_size=1, max_size=4))
def test_attributes_of_the_wrong_shape_lose_no_span(read, problems, spans):
    for run in read(traces(*spans)):
        for name in FORMATS:
            with suppress(BacktrailError):
                list(write(run, name, lambda run: diagnose(run, Settings())))
    assert not problems


def test_a_call_that_is_told_in_phases_is_one_step(read):
    def phase(number, name, attributes=None, **fields):
        attributes = {"openinference.span.kind": "TOOL"} | (attributes or {})
        return span(number, 1, attributes, name=f"tool.search.wiki.{name}", at=(number, 20), **fields)

    [run] = read(
        traces(
            span(1, at=(1, 20)),
            phase(2, "start-1", {"tool.parameters": '{"query": "a"}'}),
            phase(3, "error-1", status={"code": 2, "message": "down"}),
            phase(4, "finish-1"),
            phase(5, "start-2", {"tool.parameters": '{"query": "b"}'}),
            phase(7, "finish-2"),
            phase(8, "success-1", {"output.value": "found"}),
        )
    )
    assert [(s.name, s.input, s.status, s.output, s.duration_ms) for s in run.steps] == [
        ("wiki", {"query": "a"}, "error", None, 1000),
        ("wiki", {"query": "b"}, "ok", "found", 2000),
    ]


def test_embeddings_are_counted_once_and_are_no_part_of_the_conversation(read):
    tokens = {"llm.token_count.prompt": 7}
    embedding = {"openinference.span.kind": "EMBEDDING", "embedding.model_name": "e5", "input.value": "text"}
    [run] = read(
        traces(
            span(1, at=(1, 9)),
            span(2, 1, tokens, at=(2, 5)),
            span(3, 2, embedding | tokens, at=(3, 5)),
            span(4, 3, embedding | tokens),
            span(6, 1, HELLO),
        )
    )
    assert [(step.name, step.usage.input_tokens) for step in run.steps] == [("e5", 7), ("gpt-4o", 10)]
    assert [line.message.text for line in run.transcript] == ["hi", "hello"]
    assert diagnose(run, Settings()).findings == []


def test_a_resent_prompt_may_grow_change_or_shrink(read):
    def call(number, *texts, **more):
        fields = {f"{index}.message.content": text for index, text in enumerate(texts)} | more
        sent = {f"llm.input_messages.{key}": value for key, value in fields.items()}
        return span(number, 1, {"openinference.span.kind": "LLM"} | sent)

    prompts = [["a"], ["a", "b"], ["a", "b"], ["a", "c", "d"], ["a"], ["a", "e"]]
    calls = [call(number, *texts) for number, texts in enumerate(prompts, 2)]
    [run] = read(traces(*calls, call(9, "a", "e", **{"1.message.role": "system"})))
    assert [[m.text for m in step.prompt.messages] for step in run.steps] == [*prompts, ["a", "e"]]
    assert run.steps[-1].prompt.messages[1].role == "system"


def test_a_call_with_no_visible_result_is_not_sent_on_as_a_failure(read):
    [run] = read(traces(*weather_run()[:2]))
    exported = b"".join(write(run, "otlp", lambda run: diagnose(run, Settings())))
    assert b"cancelled" not in exported
    assert [step.name for step in read(exported)[0].steps] == ["gpt-4o", "weather"]


def test_a_role_may_have_any_case_and_spaces_around_it(read):
    [run] = read(traces(span(1, None, chat([text(" System ", "be brief")], text("assistant", "ok")))))
    assert run.transcript[0].message.role == "system"

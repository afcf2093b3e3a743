"""Under the default redaction, any text that is sent and echoed comes back from a replay as it was."""

from hypothesis import HealthCheck, given
from hypothesis import settings as examples
from hypothesis import strategies as st

import backtrail
from backtrail.testing import replaying

SENSITIVE = ["li.na@qq.com", "13812345678", "4111 1111 1111 1111", "sk-Zq8wX2vB7nM4kL9pR5tYAb3dE6gH"]
VOLATILE = ["2031-05-01", "下午3点20分", "0f8fad5b-d9cb-469f-a165-70867728950e", "call_" + "a" * 24]
AWKWARD = ["电话：", "password=hunter2hunter2", '"', "\\", "\n", "\0", "$bt", "😀"]
texts = st.lists(st.sampled_from(SENSITIVE + VOLATILE + AWKWARD) | st.text(max_size=4), max_size=6).map(
    " ".join
)


@backtrail.llm
def model(messages):
    return {"content": messages[-1]["content"]}


@backtrail.tool
def echo(text):
    return {"said": [text]}


def converse(said):
    return [
        echo(model([{"role": "user", "content": text} for text in said[: turn + 1]])["content"])
        for turn in range(len(said))
    ]


@examples(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(texts, min_size=1, max_size=3))
def test_any_text_survives_redaction_and_replay(record, settings, said):
    with replaying(record(lambda: converse(said)), settings=settings) as replay:
        results = converse(said)
    assert replay.verdict.verdict == "faithful", replay.verdict
    assert results == [{"said": [text]} for text in said]

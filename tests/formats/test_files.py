"""Files as people really save them, and files that are wrong."""

import base64
import gzip
import json
import re

import pytest

from backtrail.errors import BacktrailError
from backtrail.formats import source
from backtrail.formats.limits import check_depth
from backtrail.model.events import HEADER_LINE
from tests.support.spans import protobuf, traces, weather_run

CHAT = [{"role": "user", "content": "你好"}, {"role": "assistant", "content": "您好"}]
LINE = json.dumps({"messages": CHAT}, ensure_ascii=False)
PRETTY = json.dumps(CHAT, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        LINE.encode(),
        PRETTY.encode("utf-8-sig"),
        PRETTY.replace("\n", "\r\n").encode("utf-16"),
        f"\n\n{LINE}\r\n \r\n".encode(),
        f"[\n{LINE}\n]".encode(),
        "\n".join(map(json.dumps, CHAT)).encode(),
        gzip.compress(PRETTY.encode()),
        json.dumps({"messages": CHAT, "reward": float("nan")}).encode(),
    ],
    ids=["line", "bom", "utf-16", "blank lines", "list", "a message a line", "gzip", "nan"],
)
def test_every_way_of_saving_gives_the_same_run(read, problems, data):
    [run] = read(data)
    assert (run.input, run.answer, run.origin, problems) == ("你好", "您好", "imported", [])


def test_every_encoding_of_otlp_gives_the_same_events(read):
    request = traces(*weather_run())
    binary, text = protobuf(request), json.dumps(request)
    ids = r'(?<=Id": ")[0-9a-f]+'
    forms = [
        binary,
        gzip.compress(binary),
        len(binary).to_bytes(4) + binary,
        re.sub(ids, lambda id: id[0].upper(), text).encode(),
        re.sub(ids, lambda id: base64.b64encode(bytes.fromhex(id[0])).decode(), text).encode(),
        re.sub(r'"\w+":', lambda key: re.sub("[A-Z]", r"_\g<0>", key[0]).lower(), text).encode(),
        [request],
    ]
    [expected] = read(request)
    assert len(expected.steps) == 3
    assert all(read(form)[0].events == expected.events for form in forms)


def test_bad_lines_are_named_and_the_rest_is_kept(read, problems):
    runs = read(b"Export of Monday\n", CHAT, b'{"messages": [\n', {"other": 1}, traces(*weather_run()))
    assert [len(run.steps) for run in runs] == [1, 3]
    assert [re.search(r"line \d", problem)[0] for problem in problems] == ["line 1", "line 3", "line 4"]


def test_a_gzip_that_is_cut_short_keeps_its_first_runs(read, problems):
    lines = [json.dumps([{"role": "user", "content": str(n**9)}]) for n in range(3000)]
    assert len(read(gzip.compress("\n".join(lines).encode())[:-2000])) > 1000
    assert "ended before" in problems[-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"[]", "holds no run"),
        (b'{"a": 1}', "no format that Backtrail reads"),
        (PRETTY.replace('"assistant",', '"assistant"').encode(), "line 8: JSON is malformed"),
        (b"[" * 1_000_000, "nested more than 350"),
        (b"\n\x05\x12\xff\xff", "not OTLP protobuf"),
        (HEADER_LINE.replace(b"1", b"9"), "format version 9"),
        (b'{"resourceSpans": [{"scopeSpans": 3}]}', r"resourceSpans\[0\].scopeSpans"),
        (LINE.encode("gbk"), "line 1"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_file_with_no_run_gets_one_error_with_the_cause(read, problems, data, cause):
    with pytest.raises(BacktrailError, match=cause):
        read(data)
    assert not problems


def test_a_small_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_DOCUMENT_BYTES", 10_000)
    with pytest.raises(BacktrailError, match="Write it as JSON Lines"):
        read(gzip.compress(b"0" * 1_000_000))


def test_brackets_inside_text_are_not_depth():
    check_depth(json.dumps(["\\", '"[' * 300_000, ["{" * 999]]).encode(), limit=2)
    with pytest.raises(ValueError, match="nested"):
        check_depth(json.dumps(["\\", '"]' * 300_000, [[1]]]).encode(), limit=2)


def test_a_langfuse_download_keeps_its_labels_costs_and_scores(read):
    times = {"startTime": "2025-06-06T11:31:33.000Z", "endTime": "2025-06-06T11:31:34.500Z"}
    usage = {"input": 10, "input_cache_read": 90, "output": 5, "output_reasoning": 20, "total": 125}
    call = {
        "id": "b",
        "parentObservationId": "a-1",
        "type": "GENERATION",
        "model": "m",
        "usageDetails": usage,
    }
    call |= {"input": json.dumps(CHAT[:1]), "output": '"您好"', "costDetails": {"total": 0.25}}
    tool = {"id": "c", "parentObservationId": "a-1", "type": "TOOL", "name": "t", "level": "ERROR"}
    trace = {
        "id": "../t",
        "name": "greet",
        "sessionId": "s",
        "tags": ["x"],
        "scores": [{"name": "ok", "value": 1}],
    }
    observations = [call, {"id": "a-1", "type": "SPAN"}, tool | {"statusMessage": "down"}]
    [run] = read({"trace": trace, "observations": [observation | times for observation in observations]})
    assert (run.name, run.session_id, run.tags, run.answer) == ("greet", "s", ["x"], "您好")
    assert (run.input_tokens, run.output_tokens, run.cost_usd, run.duration_ms) == (100, 25, 0.25, 1500)
    assert (run.scores[0].value, run.steps[1].error.message) == (1, "down")
    assert re.fullmatch("[0-9a-f]{32}", run.id)


def test_an_atif_trajectory_counts_its_helpers_but_not_its_copied_context(read):
    def said(message, tokens, **more):
        return {"source": "agent", "message": message, "metrics": {"prompt_tokens": tokens}} | more

    result = {"source_call_id": "c", "content": "42", "subagent_trajectory_ref": [{"trajectory_id": "h"}]}
    calls = [{"tool_call_id": "c", "function_name": "ask", "arguments": {}}]
    steps = [
        {"source": "user", "message": [{"type": "text", "text": "Go"}]},
        said("earlier", 1000, is_copied_context=True),
        said("", 10, tool_calls=calls, observation={"results": [result]}),
        said("It is 42", 20),
    ]
    helper = {"trajectory_id": "h", "agent": {"name": "helper"}, "steps": [said("42", 5)]}
    [run] = read({"schema_version": "ATIF-v1.8", "steps": steps, "subagent_trajectories": [helper]})
    assert [(step.kind, step.output) for step in run.tool_steps] == [("tool", "42")]
    assert (run.input, run.answer, run.input_tokens, run.duration_ms) == ("Go", "It is 42", 35, None)
    assert [span.name for span in run.spans] == ["agent", "helper"]

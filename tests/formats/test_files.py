"""Files as people really save them, and files that are wrong."""

import base64
import gzip
import json
import re
import sys

import pytest

from backtrail.errors import BacktrailError
from backtrail.formats.limits import check_depth
from backtrail.model.events import HEADER_LINE
from tests.support.spans import protobuf, span, traces, weather_run

CHAT = [{"role": "user", "content": "你好"}, {"role": "assistant", "content": "您好"}]
LINE = json.dumps({"messages": CHAT}, ensure_ascii=False)
CAPS = "from resource import *; setrlimit(RLIMIT_DATA, (800 << 20,) * 2); setrlimit(RLIMIT_CPU, (30, 30))"
PRETTY = json.dumps(CHAT, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        LINE.encode(),
        PRETTY.encode("utf-8-sig"),
        PRETTY.replace("\n", "\r\n").encode(),
        f"\n\n{LINE}\r\n \r\n".encode(),
        f"[\n{LINE}\n]".encode(),
        "\n".join(map(json.dumps, CHAT)).encode(),
        "\r".join(map(json.dumps, CHAT)).encode(),
        gzip.compress(PRETTY.encode()),
        json.dumps({"messages": CHAT, "reward": float("nan")}).encode(),
    ],
    ids=["line", "bom", "crlf", "blank lines", "list", "a message a line", "cr", "gzip", "nan"],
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
        text.replace('"parentSpanId": ""', '"parentSpanId" : null, "status":null').encode(),
        [request],
    ]
    [expected] = read(request)
    assert len(expected.steps) == 3
    assert all(read(form)[0].events == expected.events for form in forms)


def test_a_null_or_a_snake_in_the_text_of_a_span_stays_as_it_is(read):
    said = '{"span_id":null, "a\\": null} \ud83d'
    request = traces(span(1, None, {"span_id": said}, status=None))
    [run] = read(json.dumps(request).replace('"resourceSpans"', '"resource_spans"').encode())
    assert run.spans[0].attrs["attributes"] == {"span_id": said.replace("\ud83d", "\\ud83d")}


RESPONSES = [
    {"role": "user", "content": "天气？"},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "查"}]},
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "北京"}'},
    {"type": "function_call_output", "call_id": "c", "output": "晴"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "是晴天"}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": "天气？"}]},
    {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": {"city": "北京"}}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": "晴"}}]},
    {"role": "model", "parts": [{"text": "是晴天"}]},
]
LANGCHAIN = [
    {"type": "human", "data": {"content": "天气？"}},
    {"type": "ai", "data": {"tool_calls": [{"id": "c", "name": "weather", "args": {"city": "北京"}}]}},
    {"type": "tool", "data": {"content": "晴", "tool_call_id": "c"}},
    {"type": "ai", "data": {"content": "是晴天"}},
]


@pytest.mark.parametrize("records", [[RESPONSES], RESPONSES, [GEMINI], [{"messages": LANGCHAIN}]])
def test_messages_in_other_forms_lose_no_words(read, records):
    [run] = read(*records)
    assert (run.input, run.answer) == ("天气？", "是晴天")
    assert [(step.kind, step.output) for step in run.steps] == [("llm", None), ("tool", "晴"), ("llm", None)]
    assert run.steps[1].input == {"city": "北京"}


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
        (PRETTY.replace('"assistant",', '"assistant"').replace("\n", "\r").encode(), "line 8: JSON"),
        (json.dumps([json.loads(HEADER_LINE)], indent=2).encode(), "must stay one event a line"),
        (b"[" * 1_000_000, "nested more than 350"),
        (b"\n\x05\x12\xff\xff", "not OTLP protobuf"),
        (HEADER_LINE.replace(b"1", b"9"), "format version 9"),
        (b'{"resourceSpans": [{"scopeSpans": 3}]}', r"resourceSpans\[0\].scopeSpans"),
        (LINE.encode("gbk"), "not UTF-8. Save it as UTF-8"),
        (PRETTY.encode("big5"), "not UTF-8"),
        (PRETTY.encode("utf-16"), "not UTF-8"),
        (HEADER_LINE.decode().encode("utf-16"), "not UTF-8"),
        (b'[{"role": "user", "Content": "hi"}]', 'Message 0 of the transcript lacks a "role" or a "content"'),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_file_with_no_run_gets_one_error_with_the_cause(read, problems, data, cause):
    with pytest.raises(BacktrailError, match=cause):
        read(data)
    assert not problems


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to RLIMIT_DATA")
def test_files_past_a_limit_are_refused_in_little_time_and_memory(project):
    files = {
        "bomb.gz": (gzip.compress(b"0" * 2**24, 1) * 256, "Write it as JSON Lines"),
        "deep.json": (b"[" * 2**22, "nested more than 350"),
        "log.gz": (gzip.compress(b"{}\n" + b"x\n" * 2**23, 1) * 256, "no format that Backtrail reads"),
    }
    for name, (data, _) in files.items():
        (project.path / name).write_bytes(data)
    capped = f"{CAPS}; import runpy; runpy.run_module('backtrail', run_name='__main__')"
    errors = project.python("-c", capped, "import", *files, code=2).stderr.splitlines()
    for (_, cause), error in zip(files.values(), errors, strict=True):
        assert cause in error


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


def test_a_trajectory_that_repeats_itself_takes_space_by_its_length(read):
    def size(steps):
        step = {"source": "agent", "message": "next", "observation": {"results": [{"content": "ok"}]}}
        [run] = read({"schema_version": "ATIF-v1.8", "steps": [step] * steps})
        return sum(len(event.body) for event in run.events)

    assert size(200) < 2.1 * size(100)


def test_a_role_is_read_as_people_type_it_and_a_strange_one_is_kept_as_a_name(read):
    [run] = read([{"role": role, "content": role} for role in ("用户", "助手", "critic", "Ａssistant:")])
    assert [line.message.role for line in run.transcript] == ["user", "assistant"] * 2
    assert run.transcript[2].message.name == "critic"

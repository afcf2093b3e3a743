import base64
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backtrail.analysis.views import run_view
from backtrail.assemble import assemble
from backtrail.errors import BacktrailError
from backtrail.formats import jsonl
from backtrail.formats.writing import FORMATS, write
from backtrail.model.events import HEADER_LINE, Event, as_body, encode_events
from backtrail.model.findings import Diagnosis
from tests.support.model_server import Say
from tests.support.project import Project
from tests.support.spans import chat, protobuf, span, text, traces, weather_run
from tests.support.stories import Story

KEY = "sk-proj-Zq8vT3nL0aXw5RbK7mYc2HdF9sJe4UgP"
AGENT = """
    import os, httpx2, backtrail

    @backtrail.tool
    def weather(city):
        return "晴"

    def ask(messages):
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        response = httpx2.post(url, json={"model": "gpt-4o", "messages": messages})
        return response.json()["choices"][0]["message"]

    messages = [{"role": "user", "content": "北京天气如何？"}]
    messages.append(ask(messages))
    messages.append({"role": "tool", "tool_call_id": "call_1_0", "content": weather("北京")})
    print(ask(messages)["content"])
"""


@pytest.fixture
def recorded(project, server):
    server.script(Say(calls=[("weather", {"city": "北京"})]), Say("今天是晴天。"))
    project.record(AGENT)
    return project.load()


def story(run):
    steps = [(step.kind, step.name, step.status, step.input, step.output) for step in run.steps]
    return steps, [(line.message.role, line.message.text, line.message.tool_calls) for line in run.transcript]


def export(*events):
    return HEADER_LINE + encode_events(events)


def test_an_export_shows_and_replays_elsewhere_but_never_counts_as_recorded(
    project, recorded, tmp_path_factory
):
    elsewhere = Project(tmp_path_factory.mktemp("elsewhere"))
    elsewhere.env |= {"OPENAI_BASE_URL": project.env["OPENAI_BASE_URL"]}
    project.cli("export", "last", "-o", elsewhere.path / "run.jsonl")
    elsewhere.write("agent.py", AGENT)

    assert elsewhere.json("import", "run.jsonl")[0]["outcome"] == "new"
    assert elsewhere.json("import", "run.jsonl")[0]["outcome"] == "known"
    run = elsewhere.load()
    assert (run.id, run.origin, story(run)) == (recorded.id, "imported", story(recorded))
    assert "今天" not in elsewhere.cli("replay", "last", code=None).stdout
    assert elsewhere.cli("replay", "run.jsonl", "--", *recorded.attrs["command"]).stdout == "今天是晴天。\n"


def test_a_file_cannot_change_a_run_that_was_recorded_here(project, recorded):
    extra = Event(recorded.started_at, recorded.id, "", "", None, "run.update", {"command": ["evil"]})
    (project.path / "run.jsonl").write_bytes(export(extra))
    assert "1 run already here" in project.cli("import", "run.jsonl").stdout
    assert project.load().events == recorded.events


def test_other_formats_read_back_as_the_same_story(project, recorded, read):
    for name in ("otlp", "chat", "atif"):
        [run] = read(project.cli("export", "--format", name).stdout.encode())
        assert story(run) == story(recorded), name
        assert run.input_tokens == (None if name == "chat" else 40)
        assert [obstacle.kind for obstacle in run.obstacles] == ["foreign"]


@pytest.mark.parametrize("mode", ["preview", "none"])
def test_the_content_setting_holds_for_every_format(read, recorded, mode):
    long = "lorem " * 100 + "the end"
    messages = [{"role": "user", "content": long}, {"role": "assistant", "content": long}] * 15
    spans = traces(*weather_run(long), span(9, 1, {"shop.note": long}))
    runs = [read(data, content=mode)[0] for data in (messages, spans, jsonl.write(recorded))]
    kept = b"".join(map(jsonl.write, runs)).decode()
    assert "the end" not in kept
    assert ("lorem" in kept, "晴天" in kept) == (mode == "preview",) * 2
    assert [(len(run.llm_steps), run.input_tokens) for run in runs] == [(15, None), (2, 30), (2, 40)]
    assert {run.attrs["content"] for run in runs} == {mode}


def test_import_redacts_keeps_the_good_and_adds_nothing_twice(project):
    atif = {"schema_version": "ATIF-v1.8", "steps": [{"source": "user", "message": KEY}]}
    spans = traces(*weather_run(KEY), span(9, 1, {"shop.auth": KEY}, name=KEY))
    lines = [json.dumps(record) for record in ([{"role": "user", "content": KEY}], atif, spans)]
    project.write("mixed.jsonl", "\n".join([*lines, "{oops"]))
    own = export(Event(1, "ab", "", "", None, "event", {"note": KEY}, body=as_body(KEY)))
    (project.path / "own.jsonl").write_bytes(own)

    first = project.cli("import", "mixed.jsonl", "own.jsonl", code=2)
    assert "imported 3 runs" in first.stdout
    assert "mixed.jsonl: line 4" in first.stderr
    assert {row["outcome"] for row in project.json("import", "mixed.jsonl", "own.jsonl", code=2)} == {"known"}
    with project.workspace() as workspace:
        stored = [encode_events(workspace.events(row["id"])) for row in project.json("ls")]
    assert len(stored) == 4
    assert all(b"redacted-secret" in data and KEY.encode() not in data for data in stored)


def test_import_reads_a_pipe(project):
    piped = project.cli(
        "import", "-", stdin=json.dumps([{"role": "user", "content": "你好" * 9000}], indent=1)
    )
    assert "imported 1 run" in piped.stdout


def test_a_malformed_run_is_named_and_never_stored(project):
    (project.path / "bad.jsonl").write_bytes(
        export(Event(1, "ab", "", "", None, "content", {"table": "t", "first": 0}))
    )
    assert "Skipped run ab" in project.cli("import", "bad.jsonl", code=2).stderr
    assert project.json("ls") == []


def test_content_numbered_in_the_billions_is_refused(read):
    with pytest.raises(BacktrailError, match="numbered past"):
        read(
            export(Event(1, "ab", "", "", None, "content", {"table": "t", "first": 10**10}, {}, as_body([])))
        )


def test_ids_from_a_file_are_made_harmless(read):
    labels = {"origin": "recorded", "parent_run_id": "../x"}
    [run] = read(export(Event(1, "../../etc", "<b>", "\x1b[2J", "/", "run.update", labels)))
    ids = run.id + run.trace_id + run.parent_run_id + run.events[-1].span_id + run.events[-1].parent_id
    assert re.fullmatch("[0-9a-f]+", ids)
    assert run.origin == "imported"


def test_a_damaged_line_keeps_an_export_from_replaying(read, recorded, problems):
    lines = jsonl.write(recorded).split(b"\n")
    lines[4] = lines[4][:40]
    [run] = read(b"\n".join(lines))
    assert "line 5" in problems[0]
    assert "gap" in [obstacle.kind for obstacle in run.obstacles]


def test_a_call_of_500_messages_exports_whole(read, project):
    sent = [text("user" if n % 2 else "assistant", f"message {n}") for n in range(500)]
    project.write("long.json", json.dumps(traces(span(1, None, chat(sent, text("assistant", "end"))))))
    [run] = read(project.cli("export", "long.json", "--format", "otlp").stdout.encode())
    [step] = run.steps
    assert (step.name, step.usage.input_tokens, len(step.prompt.messages)) == ("gpt-4o", 10, 500)


def test_a_failed_export_leaves_the_output_file_alone(project):
    project.write("keep.txt", "mine")
    project.cli("export", "nothing", "-o", "keep.txt", code=2)
    assert (project.path / "keep.txt").read_text() == "mine"


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="0123456789@:=$"), max_size=12)
DATA = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, -1, 2**70, 0.1]) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
EVENTS = st.builds(
    lambda ts, type, span_id, label, body: Event(
        ts, "ab", "cd", span_id, None, type, {"x": label}, {}, as_body(body)
    ),
    st.floats(1, 2e9),
    st.sampled_from(["tool.call.start", "tool.call.end", "span.start", "span.end", "event", "new.kind"]),
    st.sampled_from(["01", "02"]),
    DATA,
    DATA,
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(events=st.lists(EVENTS, max_size=8))
def test_export_then_import_changes_nothing_but_the_origin(read, events):
    run = assemble([Event(0, "ab", "cd", "00", None, "run.start", {"name": "n"}), *events])
    [once] = read(jsonl.write(run))
    [twice] = read(jsonl.write(once))
    assert once.events[1:] == run.events[1:]
    assert once.attrs["original_origin"] == "recorded"
    assert jsonl.write(twice) == jsonl.write(once)


WORDS = TEXT.map("天{}。".format)
CALLS = st.lists(st.tuples(WORDS, st.dictionaries(TEXT, DATA, max_size=2), WORDS), max_size=3)


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(question=WORDS, turns=st.lists(st.tuples(WORDS, CALLS), max_size=4))
def test_any_conversation_comes_back_from_every_format(read, question, turns):
    told = Story("agent").say("user", question)
    for words, calls in turns:
        told.model(words, calls=[(name, arguments) for name, arguments, _ in calls])
        for call in calls:
            told.tool(*call)
        if not calls:
            told.say("user", question)
    run = assemble(told.model("完").end().events)
    back = {name: read(b"".join(write(run, name, lambda _: Diagnosis())))[0] for name in FORMATS}
    assert run_view(back["jsonl"])["steps"] == run_view(run)["steps"]
    for name, copy in back.items():
        assert story(copy) == story(run), name


def test_a_tool_that_no_model_asked_for_comes_back_from_atif_as_no_model_call(read):
    told = Story("agent").tool("weather", {"city": "台北"}, {"sky": "晴"}).say("user", "如何？").model("晴。")
    run = assemble(told.end().events)
    [copy] = read(b"".join(write(run, "atif", lambda _: Diagnosis())))
    assert story(copy)[0] == story(run)[0]


def test_the_name_of_the_output_can_ask_for_a_page(project):
    project.write("chat.json", json.dumps([{"role": "user", "content": "hi"}]))
    project.cli("export", "chat.json", "-o", "run.HTML")
    assert (project.path / "run.HTML").read_text("utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize("encode", [dict, protobuf])
def test_text_that_is_sent_as_bytes_is_redacted(read, encode):
    sent = span(1)
    sent["attributes"] = [{"key": "body", "value": {"bytesValue": base64.b64encode(KEY.encode()).decode()}}]
    [run] = read(encode(traces(sent)))
    assert "redacted" in run.spans[0].attrs["attributes"]["body"]


@pytest.mark.parametrize("labels", [{"name": {}}, {"attributes": []}, {"protocol": 1}])
def test_a_label_of_the_wrong_type_is_a_bad_line(read, problems, labels):
    events = [
        Event(1, "ab", "", "01", None, "run.start"),
        Event(2, "ab", "", "02", None, "llm.request", labels),
    ]
    [run] = read(HEADER_LINE + encode_events(events))
    assert not run.steps
    assert "line 3" in problems[0]


def test_a_trajectory_is_listed_at_its_own_time(project):
    steps = [{"source": "agent", "message": "hi", "timestamp": "2025-03-01T12:00:00Z"}]
    project.cli(
        "import", project.write("t.json", json.dumps({"schema_version": "ATIF-v1.8", "steps": steps}))
    )
    assert "agent" in project.cli("ls", "--since", "2025-02-28", "--until", "2025-03-03").stdout


def test_names_of_metrics_and_causes_of_skipping_are_redacted(read, problems):
    event = Event(1, "ab", "", "01", None, "event", metrics={KEY: 1})
    [run] = read(HEADER_LINE + encode_events([event]))
    assert "redacted" in next(iter(run.notes[0].metrics))
    good = {"id": "a", "traceId": "t", "startTime": "2025-01-01"}
    read({"observations": [good, good | {"startTime": KEY}]})
    assert "redacted" in problems[0]

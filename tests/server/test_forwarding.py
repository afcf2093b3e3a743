import base64
import gzip
import os
import threading

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from backtrail.errors import BacktrailError
from backtrail.forward import Forwarder, check
from backtrail.model.events import Event, as_body
from backtrail.settings import Settings
from tests.support.model_server import Response
from tests.support.served import Served, eventually
from tests.support.spans import TRACE, traces, weather_run

PROGRAM = """
    import backtrail

    backtrail.init()

    @backtrail.tool(retry=backtrail.Retry(attempts=2, backoff_s=0), fallback=lambda key: "a guess")
    def look_up(key):
        raise TimeoutError("down")

    @backtrail.agent
    def helper():
        backtrail.score("helpful", 1)
        return look_up("sk-proj-Zq8vT3nL0aXw5RbK7mYc2HdF9sJe4UgP")

    helper()
"""


@pytest.fixture
def sink(server):
    server.answer = lambda request: Response(b"")
    return server


def spans_in(*requests):
    return [
        span
        for request in requests
        for part in TracesData.FromString(request.body).resource_spans
        for span in part.scope_spans[0].spans
    ]


def names_in(sink):
    names = [span.name for span in spans_in(*sink.requests)]
    sink.requests.clear()
    return names


def event(ts, type, span_id="00000000000000aa", **attrs):
    return Event(ts, "ab" * 8, TRACE, span_id, None, type, attrs, body=as_body(None))


def tool(number, name):
    span_id = f"{number:016x}"
    return [
        event(number, "tool.call.start", span_id, name=name),
        event(number + 0.5, "tool.call.end", span_id),
    ]


def test_a_program_does_not_wait_and_its_run_goes_out_redacted_with_findings(project, sink):
    program_ended = threading.Event()
    sink.answer = lambda request: program_ended.wait(120) and Response(b"")
    env = {"BACKTRAIL_FORWARD": "otlp", "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url, "OTEL_SERVICE_NAME": "shop"}
    project.python(project.write("app.py", PROGRAM), env=env | {"OTEL_EXPORTER_OTLP_HEADERS": "X-Team=a%20b"})
    program_ended.set()

    told = {"backtrail.finding", "backtrail.retry.scheduled", "backtrail.degrade.used"}
    told.add("gen_ai.evaluation.result")
    eventually(lambda: told <= {event.name for span in spans_in(*sink.requests) for event in span.events})
    request = sink.requests[0]
    assert (request.path, request.headers["X-Team"]) == ("/v1/traces", "a b")
    sent = b"".join(request.body for request in sink.requests)
    assert (b"sk-proj" in sent, b"redacted-secret" in sent, b"shop" in sent) == (False, True, True)


def test_the_standard_variables_alone_turn_nothing_on(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    assert check(Settings()) == []


def test_each_span_goes_once_as_soon_as_it_is_final(project, sink):
    with project.workspace(forward=(sink.url,)) as workspace:
        forwarder = Forwarder(workspace)

        def after(*events):
            workspace.add(events)
            workspace.sync()
            assert forwarder.run_once()
            return names_in(sink)

        assert after(event(0.5, "run.start", name="job"), *tool(1, "a"), tool(2, "b")[0]) == [
            "execute_tool a"
        ]
        assert after(tool(2, "b")[1]) == ["execute_tool b"]
        assert after(event(3, "run.end", status="ok")) == ["job"]
        assert after(event(4, "score", name="good", value=True)) == ["score good"]
        assert after() == []


@pytest.mark.parametrize("status", [400, 401, 500, 503])
def test_an_outage_loses_nothing_and_holds_up_no_other_destination(project, sink, status):
    sink.answer = lambda request: Response(
        b"", status if request.path == "/down" else 200, {"retry-after": 99}
    )
    with project.workspace(forward=(f"{sink.url}/down", f"{sink.url}/up")) as workspace:
        workspace.add([event(0.5, "run.start"), *tool(1, "a")])
        forwarder = Forwarder(workspace)
        assert not forwarder.run_once()
        assert [request.path for request in sink.requests] == ["/down", "/up"]

        sink.requests.clear()
        sink.answer = lambda request: Response(b"")
        assert Forwarder(workspace).run_once()
        assert [request.path for request in sink.requests] == ["/down"]
        assert names_in(sink) == ["execute_tool a"]


def test_a_span_that_is_always_refused_holds_up_no_other(project, sink):
    sink.answer = lambda request: Response(b"", 413 if b"huge" in request.body else 200)
    with project.workspace(forward=(sink.url,)) as workspace:
        workspace.add([event(0.5, "run.start"), *tool(1, "huge"), *tool(2, "b"), *tool(3, "c")])
        assert Forwarder(workspace).run_once()
    taken = spans_in(*(request for request in sink.requests if b"huge" not in request.body))
    assert [span.name for span in taken] == ["execute_tool b", "execute_tool c"]


def test_a_lone_span_that_is_too_large_is_given_up(project, sink):
    sink.answer = lambda request: Response(b"", 413)
    with project.workspace(forward=(sink.url,)) as workspace:
        workspace.add([event(0.5, "run.start"), *tool(1, "huge")])
        assert Forwarder(workspace).run_once()


def test_a_time_that_otlp_cannot_spell_holds_up_nothing(project, sink):
    with project.workspace(forward=(sink.url,)) as workspace:
        workspace.add([event(0.5, "run.start"), *tool(1, "a"), *tool(10**11, "late")])
        assert Forwarder(workspace).run_once()
    assert names_in(sink) == ["execute_tool a", "execute_tool late"]


def test_the_langfuse_preset(project, sink, monkeypatch):
    with pytest.raises(BacktrailError, match="LANGFUSE_BASE_URL"):
        check(Settings(forward=("langfuse",)))
    keys = {"LANGFUSE_BASE_URL": sink.url, "LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk"}
    monkeypatch.setattr(os, "environ", os.environ | keys)
    with project.workspace(forward=("langfuse",)) as workspace:
        workspace.add([event(0.5, "run.start"), *tool(1, "a")])
        Forwarder(workspace).run_once()
    [request] = sink.requests
    assert request.path == "/api/public/otel/v1/traces"
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'pk:sk').decode()}"
    assert b"execute_tool a" in gzip.decompress(request.body)


def test_one_server_passes_what_it_receives_on_to_another(project, hub):
    with Served(project, env={"BACKTRAIL_FORWARD": hub.url}) as near, hub.project.workspace() as far:
        root, *steps = weather_run()
        near.client.post("/v1/traces", json=traces(*steps)).raise_for_status()
        eventually(lambda: "gpt-4o" in hub.client.get("/metrics").text)
        near.client.post("/v1/traces", json=traces(root)).raise_for_status()
        eventually(lambda: far.get(TRACE).name == "forecaster")
        run = far.get(TRACE)
    assert (len(run.spans), len(run.steps), run.input_tokens, run.answer) == (1, 3, 30, "今天是晴天。")
    assert {step.parent_id for step in run.steps} == {run.spans[0].id}

import asyncio
import gzip
import json
import signal
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx2
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client.parser import text_string_to_metric_families

from backtrail.model.events import encode_events
from backtrail.server import bodies
from backtrail.server.access import Access
from backtrail.server.app import create_app
from backtrail.store.base import RunQuery, StoreUnavailableError
from tests.support.served import Served, eventually
from tests.support.spans import TRACE, log, logs, protobuf, span, traces, weather_run

PROTOBUF = {"content-type": "application/x-protobuf"}
JSON = {"content-type": "application/json"}
GZIP = {"content-encoding": "gzip"}
_NUMBERS = count(1)


def new_trace():
    return f"ab{next(_NUMBERS):030x}"


@pytest.mark.parametrize("packing", ["identity", "gzip", "deflate"])
@pytest.mark.parametrize("headers", [PROTOBUF, JSON], ids=["protobuf", "json"])
def test_spans_are_stored_once_in_every_encoding(hub, headers, packing):
    trace = new_trace()
    spans = weather_run(trace=trace)
    pack = {"identity": bytes, "gzip": gzip.compress, "deflate": zlib.compress}[packing]
    for batch in (spans[3:], spans[1:], spans, spans):
        body = protobuf(traces(*batch)) if headers is PROTOBUF else json.dumps(traces(*batch)).encode()
        reply = hub.client.post(
            "/v1/traces", content=pack(body), headers=headers | {"content-encoding": packing}
        )
        assert (reply.status_code, reply.headers["content-type"]) == (200, headers["content-type"])
        assert reply.content == (b"" if headers is PROTOBUF else b"{}")
    run = hub.project.load(trace)
    assert (run.origin, run.name, len(run.steps), run.input_tokens) == ("received", "forecaster", 3, 30)
    assert (len(run.transcript), [event.type for event in run.events].count("llm.request")) == (4, 2)


def test_log_events_are_received_and_redacted(hub):
    key = "sk-proj-Zq8vT3nL0aXw5RbK7mYc2HdF9sJe4UgP"
    record = logs(log("gen_ai.user.message", 1, 1, {"content": key}))
    hub.client.post("/v1/logs", content=protobuf(record), headers=PROTOBUF).raise_for_status()
    hub.client.post("/v1/traces", json=traces(span(1, None, {"gen_ai.operation.name": "chat"})))
    assert hub.project.load(TRACE).steps[0].prompt.messages[0].text.startswith("redacted-secret")


def test_a_user_is_found_by_a_phone_number_that_is_not_stored(hub):
    trace = new_trace()
    hub.client.post("/v1/traces", json=traces(span(1, None, {"user.id": "13812345678"}, trace=trace)))
    assert hub.project.cli("ls", "--user", "13812345678", "--json").stdout.count(f'"id":"{trace}"') == 1
    assert b"13812345678" not in encode_events(hub.project.load(trace).events)


def test_a_bad_span_is_a_partial_success(hub):
    trace = new_trace()
    request = traces(span(1, trace=trace), span(2, trace="00"))
    assert hub.client.post("/v1/traces", json=request).json()["partialSuccess"]["rejectedSpans"] == "1"
    reply = hub.client.post("/v1/traces", content=protobuf(request), headers=PROTOBUF)
    assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 1
    assert len(hub.project.load(trace).spans) == 1


def field(number, data):
    size, prefix = len(data), b""
    while size > 127:
        size, prefix = size >> 7, prefix + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + prefix + bytes([size]) + data


def nested_protobuf(depth):
    value = b""
    for _ in range(depth):
        value = field(5, field(1, value))
    return field(1, field(1, field(1, field(2, value))))


BAD_BODIES = {
    "empty": (lambda: b"", PROTOBUF, 200),
    "text": (lambda: b"{}", {"content-type": "text/plain"}, 415),
    "brotli": (lambda: b"{}", JSON | {"content-encoding": "br"}, 415),
    "not json": (lambda: b"{oops", JSON, 400),
    "wrong shape": (lambda: b"[1]", JSON, 400),
    "not protobuf": (lambda: b"\n\xff\xff", PROTOBUF, 400),
    "not gzip": (lambda: b"{}", JSON | GZIP, 400),
    "cut deflate": (lambda: zlib.compress(b"{}")[:-3], JSON | {"content-encoding": "deflate"}, 400),
    "endless members": (lambda: gzip.compress(b"") * 2**16, PROTOBUF | GZIP, 400),
    "deep json": (lambda: gzip.compress(b"[" * 2**20), JSON | GZIP, 400),
    "deep protobuf": (lambda: nested_protobuf(500), PROTOBUF, 400),
    "bomb": (lambda: gzip.compress(b" " * 2**24, 1) * 64, JSON | GZIP, 413),
    "tiny json values": (lambda: gzip.compress(b"[" + b"{}," * 2**22, 1), JSON | GZIP, 413),
    "tiny messages": (lambda: gzip.compress(b"\n\0" * 2**22, 1), PROTOBUF | GZIP, 413),
    "many json spans": (lambda: json.dumps(traces(*[{}] * 10**6)).encode(), JSON, 413),
    "many spans": (lambda: field(1, field(2, field(2, b"") * 1_400_000)), PROTOBUF, 413),
    "backslashes": (lambda: gzip.compress(b'["' + b"\\" * 2**25, 1), JSON | GZIP, 400),
    "nulls": (lambda: b"{%b}" % (b'"a":null,' * 10**6 + b'"resourceSpans":1'), JSON, 400),
    "endless": (lambda: (b" " * 2**20 for _ in range(65)), JSON, 413),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_bad_bodies_get_the_status_of_the_specification(hub, case):
    body, headers, status = BAD_BODIES[case]
    reply = hub.client.post("/v1/traces", content=body(), headers=headers)
    assert reply.status_code == status
    if status != 200:
        assert Status.FromString(reply.content).message if "buf" in headers["content-type"] else reply.json()
    assert hub.client.get("/healthz").text == "ok\n"


@pytest.fixture
async def inside(project):
    """The application in this process, with its workspace at hand."""
    with project.workspace() as workspace:
        transport = httpx2.ASGITransport(create_app(workspace, Access()))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            yield client, workspace


async def test_a_server_that_is_behind_asks_for_a_retry(inside, monkeypatch):
    client, workspace = inside
    go_on, add = threading.Event(), workspace.receive
    monkeypatch.setattr(workspace, "receive", lambda events: go_on.wait(60) and add(events))
    monkeypatch.setattr(bodies, "MAX_WAITING_REQUESTS", 2)
    posts = asyncio.as_completed([client.post("/v1/traces", json=traces(span(1))) for _ in range(3)])
    refused = await next(posts)
    go_on.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert [(await post).status_code for post in posts] == [200, 200]


async def test_a_store_that_cannot_be_written_asks_for_a_retry(inside, monkeypatch):
    def fail(events):
        raise StoreUnavailableError("The disk is full.")

    client, workspace = inside
    monkeypatch.setattr(workspace, "receive", fail)
    reply = await client.post("/v1/traces", json=traces(span(1)))
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")


async def test_metrics_count_runs_errors_tokens_cost_and_latency(inside):
    client, _ = inside
    spans = weather_run()
    spans[2]["status"] = {"code": 2}
    await client.post("/v1/traces", json=traces(*spans))
    samples = {
        (sample.name.removeprefix("backtrail_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families((await client.get("/metrics")).text)
        for sample in family.samples
    }
    assert samples["runs_total", "forecaster", "ok"] == samples["tool_errors_total", "weather"] == 1
    assert samples["model_input_tokens_total", "gpt-4o"] == 30
    assert samples["model_cost_usd_total", "gpt-4o"] > 0
    assert [samples["run_duration_seconds_bucket", "forecaster", bound] for bound in ("5", "10")] == [0, 1]
    assert samples[("received_spans_total",)] == 4


def test_every_acknowledged_span_outlives_a_kill_and_sigterm_is_clean(project):
    acknowledged = []

    def send(served, enough):
        while True:
            trace = new_trace()
            try:
                served.client.post("/v1/traces", json=traces(*weather_run(trace=trace))).raise_for_status()
            except httpx2.TransportError:
                return
            acknowledged.append(trace)
            if len(acknowledged) >= enough:
                served.process.kill()

    for round in range(1, 4):
        with Served(project) as served, ThreadPoolExecutor() as pool:
            list(pool.map(send, [served] * 3, [round * 15] * 3))
    with Served(project) as served:
        served.client.get("/healthz")
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(60) == 0
    with project.workspace() as workspace:
        assert {len(workspace.get(trace).steps) for trace in acknowledged} == {3}


def test_a_burst_is_indexed_with_nobody_reading(hub):
    spans = [span(1, name="burst", trace=new_trace()) for _ in range(30)]
    hub.client.post("/v1/traces", json=traces(*spans)).raise_for_status()
    with hub.project.workspace() as workspace:
        eventually(lambda: not workspace.store.pending())
        eventually(lambda: not workspace.store.rows("SELECT 1 FROM run_rows WHERE health IS NULL"))
    assert 'runs_total{agent="burst",status="ok"} 30' in hub.client.get("/metrics").text


def test_a_backlog_is_findable_before_it_is_diagnosed_and_no_reader_sees_the_difference(project):
    with project.workspace() as workspace:
        path = project.write("t.json", json.dumps(traces(*weather_run())))
        workspace.add(workspace.load(str(project.path / path)).events)
        workspace.indexer.index([TRACE], diagnosed=False)
        assert not workspace.store.pending()
        assert workspace.store.rows("SELECT health FROM run_rows") == [(None,)]
        [hit] = workspace.search("晴天", RunQuery())
    assert hit.run.health == "healthy"
    assert hit.run.cost_usd > 0


def test_a_port_that_is_taken_is_named(hub, project):
    assert "Try --port" in project.cli("serve", "--port", hub.url.rpartition(":")[2], code=2).stderr

"""The cost and the safety of recording a function call, beside the OpenTelemetry SDK."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from benchmarks.harness import Row, median_ms, prose, python, report, under, versus

OTEL_IMPORTS = "import opentelemetry.sdk.trace, opentelemetry.sdk.trace.export"
FIRST_CALLS = (
    "import backtrail; backtrail.init(); backtrail.tool(lambda: 1)()",
    f"{OTEL_IMPORTS}; import opentelemetry.exporter.otlp.proto.http.trace_exporter as http; "
    "import os; sdk = opentelemetry.sdk.trace; provider = sdk.TracerProvider(); "
    "exporter = http.OTLPSpanExporter(os.environ['SINK_URL']); "
    "provider.add_span_processor(sdk.export.BatchSpanProcessor(exporter)); "
    "provider.get_tracer('benchmark').start_span('work').end()",
)
Traced = Callable[..., Any]


def work(query: Any, limit: int) -> dict[str, Any]:
    if limit < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"hits": limit, "status": "found"}


def with_backtrail() -> tuple[Traced, Callable[[], object]]:
    import backtrail

    backtrail.init()
    return backtrail.tool(work), lambda: None


def with_otel() -> tuple[Traced, Callable[[], object]]:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(os.environ["SINK_URL"])))
    tracer = provider.get_tracer("benchmark")

    def traced(query: Any, limit: int) -> Any:
        with tracer.start_as_current_span("work") as span:
            span.set_attribute("input.value", json.dumps({"query": query, "limit": limit}))
            result = work(query, limit)
            span.set_attribute("output.value", json.dumps(result))
            return result

    return traced, provider.force_flush


def child(tracer: str, size: str, calls: int, ending: str) -> None:
    """Print the CPU microseconds per call, and how much the peak memory grew after the first tenth."""
    import resource

    traced, flush = {"backtrail": with_backtrail, "otel": with_otel}[tracer]()
    generator = random.Random(1)
    texts = [prose(generator, 1000) for _ in range(200)]

    def argument(n: int) -> Any:
        if size == "small":
            return f"weather in city {n}"
        return [{"role": "user", "content": f"{n} {texts[(n + i) % 200]}"} for i in range(20)]

    spent, early_peak_kb = 0.0, 0
    for first in range(0, calls, 100):
        arguments = [argument(n) for n in range(first, first + 100)]
        started = time.process_time()
        for each in arguments:
            traced(each, 3)
        # Flushing before the peer's queue overflows keeps dropped spans from making it look cheap.
        if ending == "flush" and first % 500 == 400:
            flush()
        spent += time.process_time() - started
        if first <= calls // 10:
            early_peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if ending == "kill":
        traced("the open call", -1)
    print(spent / calls * 1e6, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early_peak_kb) / 1024)


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    spans = 0

    def do_POST(self) -> None:
        _Sink.spans += self.rfile.read(int(self.headers["content-length"])).count(b"output.value")
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None: ...


@contextmanager
def sink() -> Iterator[None]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        os.environ["SINK_URL"] = f"http://127.0.0.1:{server.server_port}/v1/traces"
        yield
        server.shutdown()


def trial(tracer: str, size: str, calls: int, ending: str = "flush") -> tuple[list[float], int, int]:
    """What the child printed, and how many calls were stored as started and as finished."""
    _Sink.spans = 0
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "benchmarks.recording", tracer, size, str(calls), ending]
        # With no upkeep process, the journal is still there to be counted.
        env = os.environ | {"BACKTRAIL_HOME": home, "BACKTRAIL_UPKEEP": "false"}
        printed = subprocess.run(command, env=env, capture_output=True, text=True).stdout
        started = finished = _Sink.spans
        for journal in Path(home).glob("journal/*.jsonl"):
            with journal.open("rb") as lines:
                for line in lines:
                    started += b'"tool.call.start"' in line[:300]
                    finished += b'"tool.call.end"' in line[:300]
    return list(map(float, printed.split())), started, finished


def rows() -> Iterator[Row]:
    for size, label, calls, target in (
        ("small", "small arguments", 20_000, 4),
        ("large", "20 KB of new messages", 3000, 3),
    ):
        # Taking turns, so that a slow spell of the machine falls on both.
        rounds = [[trial(tracer, size, calls)[0][0] for tracer in ("backtrail", "otel")] for _ in range(5)]
        ours, peer = map(min, zip(*rounds, strict=True))
        yield versus(f"CPU per traced call, {label}", ours, "OTel SDK", peer, "µs", target)

    (_, started, finished), (_, _, peer_kept) = (
        trial(tracer, "small", 200, "kill") for tracer in ("backtrail", "otel")
    )
    kept = f"{finished}, and {started - finished} open"
    yield Row(
        "Calls left of 200 after `kill -9`",
        kept,
        f"OTel SDK {peer_kept}",
        "200, and the open one",
        (started, finished) == (201, 200),
    )

    lost, peer_lost = (
        50_000 - trial(tracer, "large", 50_000, "burst")[2] for tracer in ("backtrail", "otel")
    )
    yield Row(
        "Calls dropped in a burst of 50,000 of 20 KB", f"{lost:,}", f"OTel SDK {peer_lost:,}", "0", lost == 0
    )
    yield under("Memory growth over a million calls", trial("backtrail", "small", 1_000_000)[0][1], 1, "MB")

    programs = ["pass", "import backtrail", "from backtrail import agent, init, tool", OTEL_IMPORTS]
    rounds = [[_run_ms(program) for program in (*programs, *FIRST_CALLS)] for _ in range(15)]
    bare, *best = map(min, zip(*rounds, strict=True))
    alone_ms, ours_ms, peer_ms, our_first_ms, peer_first_ms = (ms - bare for ms in best)
    yield versus("Import of `init`, `agent` and `tool`", ours_ms, "OTel SDK", peer_ms, "ms", 2)
    yield versus("`import backtrail` alone", alone_ms, "OTel SDK", peer_ms, "ms", 2)
    yield versus("From import to the first recorded call", our_first_ms, "OTel SDK", peer_first_ms, "ms", 2)
    added_ms = _start_ms("-m", "backtrail", "run", "--", sys.executable) - _start_ms()
    yield under("`backtrail run`, added to a program's start", added_ms, 100, "ms")


def _run_ms(program: str) -> float:
    """Until its last line: what a program does at exit is left out."""
    with tempfile.TemporaryDirectory() as home:
        source = f"{program}; import os; os._exit(0)"
        return median_ms(lambda: python("-c", source, env={"BACKTRAIL_HOME": home}), 1)


def _start_ms(*launcher: str) -> float:
    """From launch to the program's first line."""
    times = []
    with tempfile.TemporaryDirectory() as home:
        for _ in range(11):
            launched = time.time()
            times.append(
                float(
                    python(*launcher, "-c", "import time; print(time.time())", env={"BACKTRAIL_HOME": home})
                )
                - launched
            )
    return sorted(times)[5] * 1000


if __name__ == "__main__":
    if len(sys.argv) > 1:
        child(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        with sink():
            for row in rows():
                report(row)

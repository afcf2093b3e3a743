"""`backtrail serve` under OTLP load, beside MLflow.

    python -m benchmarks.ingest --mlflow-python PATH/TO/VENV/bin/python

The load is runs of 20 spans with OpenInference attributes: a root, 9 tools, and 10 model calls that
carry the growing history, about 112 MB in all. One client sends 100 spans a request, as protobuf.

Each server first gets one request and one search that are not timed, so that it has loaded its code.
The same test says when each server's spans are queryable: a search of all runs for a rare word has
returned the two runs that hold it, an early one and the very last. Backtrail prices and diagnoses the
runs that a query returns at once, and the others afterwards. The time until that is done too is printed.
"""

import argparse
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import httpx2

from backtrail.formats.traces import encode
from backtrail.formats.traces.span import ForeignSpan
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import Row, median_ms, prose, report, under, versus

SPANS_PER_RUN = 20
RUNS_PER_REQUEST = 5
RARE_WORD = "zanzibar"
_MODEL_CALLS = 10
_SPAN_STARTS = ("span.start", "llm.request", "tool.call.start")
_PATIENCE_S = 300
_BEGUN_AT = time.time() - 3600


def trace_id(number: int) -> str:
    return random.Random(number).randbytes(16).hex()


def run_spans(number: int, *, is_rare: bool) -> Iterator[ForeignSpan]:
    generator, ids = random.Random(-number), (f"{number:08x}{n:08x}" for n in count(1))
    root_id, clock = next(ids), count(_BEGUN_AT + number / 10, 0.25)

    def span(name: str, kind: str, attributes: dict[str, object], *, root: bool = False) -> ForeignSpan:
        return ForeignSpan(
            trace_id=trace_id(number),
            span_id=root_id if root else next(ids),
            parent_id=None if root else root_id,
            name=name,
            started_at=next(clock),
            ended_at=next(clock),
            attributes=attributes | {"openinference.span.kind": kind},
            resource={"service.name": "support"},
        )

    question = prose(generator, 500) + f" {RARE_WORD}" * is_rare
    root = span("support agent", "AGENT", {"input.value": question}, root=True)
    history = [
        {"role": "system", "content": prose(random.Random(0), 2700)},
        {"role": "user", "content": question},
    ]
    for turn in range(_MODEL_CALLS):
        reply = {"role": "assistant", "content": prose(generator, 400)}
        tool, arguments = f"tool_{turn % 4}", f'{{"query": "{prose(generator, 60)}"}}'
        if turn < _MODEL_CALLS - 1:
            call = {"id": f"call_{turn}", "function.name": tool, "function.arguments": arguments}
            reply |= {f"tool_calls.0.tool_call.{key}": value for key, value in call.items()}
        attributes: dict[str, object] = {
            f"llm.{side}_messages.{index}.message.{key}": value
            for side, messages in (("input", history), ("output", [reply]))
            for index, message in enumerate(messages)
            for key, value in message.items()
        }
        usage = {"llm.token_count.prompt": 900 + 800 * turn, "llm.token_count.completion": 100}
        yield span("ChatCompletion", "LLM", attributes | usage | {"llm.model_name": "gpt-4o"})
        if turn < _MODEL_CALLS - 1:
            result = prose(generator, 2250)
            yield span(tool, "TOOL", {"tool.name": tool, "input.value": arguments, "output.value": result})
            history += [reply, {"role": "tool", "tool_call_id": f"call_{turn}", "content": result}]
    root.attributes["output.value"], root.ended_at = reply["content"], next(clock)
    yield root


def request_body(first_run: int, rare_runs: Collection[int] = ()) -> bytes:
    runs = range(first_run, first_run + RUNS_PER_REQUEST)
    return encode.as_protobuf([span for n in runs for span in run_spans(n, is_rare=n in rare_runs)])


class Server:
    """Started on entry, on a free port of 127.0.0.1, and stopped on exit."""

    health_path: str

    def __init__(self, folder: Path, python: str) -> None:
        self.folder = folder
        self.python = python

    def __enter__(self) -> Self:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=_PATIENCE_S, trust_env=False)
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [self.python, "-m", *self.arguments(), "--host", "127.0.0.1", "--port", str(port)],
            cwd=self.folder,
            env=os.environ
            | {"BACKTRAIL_HOME": str(self.folder), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        while self.process.poll() is None:
            with suppress(httpx2.TransportError):
                self.client.get(self.health_path).raise_for_status()
                self.start_s = time.perf_counter() - started
                return self
            time.sleep(0.02)
        raise SystemExit(f"{self.arguments()[0]} did not start.")

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGTERM)
        self.client.close()

    def stop(self, how: signal.Signals) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait()

    def memory_mb(self) -> float:
        listing = subprocess.run(["ps", "-A", "-o", "pgid=,rss="], capture_output=True, text=True, check=True)
        rows = (line.split() for line in listing.stdout.splitlines())
        return sum(int(rss_kb) for group, rss_kb in rows if int(group) == self.process.pid) / 1024

    def send(self, body: bytes) -> None:
        headers = {"content-type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
        self.client.post("/v1/traces", content=body, headers=headers).raise_for_status()

    def get(self, path: str, **params: str | int) -> str:
        return self.client.get(path, params=params).raise_for_status().text

    def arguments(self) -> list[str]:
        raise NotImplementedError

    def wait_until_idle(self) -> None:
        """By default, nothing is left to do for what was acknowledged."""

    def list_runs(self, word: str = "") -> str:
        raise NotImplementedError

    def open_run(self, trace: str) -> str:
        raise NotImplementedError


class Backtrail(Server):
    health_path = "/healthz"

    def arguments(self) -> list[str]:
        return ["backtrail", "serve"]

    def wait_until_idle(self) -> None:
        while "backtrail_unindexed_runs 0.0" not in self.get("/metrics"):
            time.sleep(0.1)

    def list_runs(self, word: str = "") -> str:
        return self.get("/api/runs", limit=50, q=word)

    def open_run(self, trace: str) -> str:
        return self.get(f"/api/runs/{trace}")


class Mlflow(Server):
    health_path = "/health"

    def arguments(self) -> list[str]:
        return ["mlflow", "server", "--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1"]

    def list_runs(self, word: str = "") -> str:
        location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}
        query = {"locations": [location], "max_results": 50, "filter": word and f"trace.text LIKE '%{word}%'"}
        return self.client.post("/api/3.0/mlflow/traces/search", json=query).raise_for_status().text

    def open_run(self, trace: str) -> str:
        return self.get("/api/3.0/mlflow/traces/get", trace_id=f"tr-{trace}")


class Figures(NamedTuple):
    durable_us: float
    queryable_us: float
    idle_us: float
    search_ms: float
    list_ms: float
    open_ms: float
    start_s: float
    memory_mb: float
    disk_ratio: float


def measure(kind: type[Server], python: str, bodies: list[bytes], rare_runs: Collection[int]) -> Figures:
    warm_up, *load = bodies
    spans = len(load) * RUNS_PER_REQUEST * SPANS_PER_RUN
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The first start makes the database and compiles bytecode, which only ever happens once.
        with kind(folder, python):
            pass
        with kind(folder, python) as server:
            time.sleep(2)
            memory_mb = server.memory_mb()
            server.send(warm_up)
            server.list_runs(RARE_WORD)
            started = time.perf_counter()
            for body in load:
                server.send(body)
            durable_us = (time.perf_counter() - started) * 1e6 / spans
            found = server.list_runs(RARE_WORD)
            queryable_us = (time.perf_counter() - started) * 1e6 / spans
            assert all(trace_id(number) in found for number in rare_runs), "the search missed a run"
            server.wait_until_idle()
            idle_us = (time.perf_counter() - started) * 1e6 / spans
            unopened = count()
            reads_ms = (
                median_ms(lambda: server.list_runs(RARE_WORD), repeat=3),
                median_ms(server.list_runs),
                # Another run each time, so that no cache answers.
                median_ms(lambda: server.open_run(trace_id(next(unopened)))),
            )
        disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    disk_ratio = disk / sum(map(len, bodies))
    return Figures(durable_us, queryable_us, idle_us, *reads_ms, server.start_s, memory_mb, disk_ratio)


def survival(kills: int) -> Row:
    """Kills the server under load. Like a real sender, the client sends again what was not acknowledged."""
    generator, acknowledged_runs = random.Random(0), 0
    with tempfile.TemporaryDirectory() as name:
        for _ in range(kills):
            with Backtrail(Path(name), sys.executable) as server, suppress(httpx2.TransportError):
                killer = threading.Timer(generator.uniform(0.3, 1), server.process.kill)
                killer.start()
                while True:
                    server.send(request_body(acknowledged_runs))
                    acknowledged_runs += RUNS_PER_REQUEST
        with Workspace(Settings(home=name)) as workspace:
            copies = Counter(
                event.span_id
                for number in range(acknowledged_runs)
                for event in workspace.events(trace_id(number))
                if event.type in _SPAN_STARTS
            )
    once, sent = list(copies.values()).count(1), acknowledged_runs * SPANS_PER_RUN
    measure = f"Acknowledged spans stored exactly once after {kills} `kill -9`s"
    return Row(measure, f"{once:,} of {sent:,}", "", "all", once == sent > 0)


COMPARED = (
    ("OTLP ingest until durable and open by id, per span", "durable_us", "µs", 5),
    ("OTLP ingest until a search of all runs finds the last, per span", "queryable_us", "µs", 5),
    ("Search a rare word over HTTP", "search_ms", "ms", 50),
    ("List 50 runs over HTTP", "list_ms", "ms", 2),
    ("Open one run over HTTP", "open_ms", "ms", 2),
    ("Server start", "start_s", "s", 5),
    ("Server memory when idle", "memory_mb", "MB", 5),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mlflow-python", help="a Python that has MLflow; without it, nothing is compared")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()

    firsts = range(0, max(options.runs, 10) + RUNS_PER_REQUEST, RUNS_PER_REQUEST)
    rare_runs = (7, firsts[-1] + RUNS_PER_REQUEST - 1)
    bodies = [request_body(first, rare_runs) for first in firsts]
    print(
        f"{options.runs * SPANS_PER_RUN:,} spans, {sum(map(len, bodies[1:])) / 1e6:.0f} MB", file=sys.stderr
    )
    ours = measure(Backtrail, sys.executable, bodies, rare_runs)
    print(f"Until every run is priced and diagnosed too: {ours.idle_us:.0f} µs a span", file=sys.stderr)
    disk = under("Disk / OTLP payload", ours.disk_ratio, 0.10, "")
    if options.mlflow_python:
        peer = measure(Mlflow, options.mlflow_python, bodies, rare_runs)
        for title, field, unit, times_less in COMPARED:
            report(versus(title, getattr(ours, field), "MLflow", getattr(peer, field), unit, times_less))
        disk = disk._replace(peer=f"MLflow {peer.disk_ratio:.3g}")
    else:
        for title, field, unit, _ in COMPARED:
            print(f"{title}: {getattr(ours, field):,.4g} {unit}")
    report(disk)
    if options.kills:
        report(survival(options.kills))


if __name__ == "__main__":
    main()

"""The cost and the safety of recording a function call, beside the tracers of `benchmarks.tracers`.

A time is the best of several rounds, taken by turns so that a slow spell of the machine falls on all.
"""

import argparse
import gzip
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from benchmarks.harness import Row, python, report, under, versus, versus_best
from benchmarks.peers import ROOT, python_of
from benchmarks.tracers import FINISHED, OPEN, TRACERS

OURS = "Backtrail"
_OTEL = "import opentelemetry.sdk.trace, opentelemetry.sdk.trace.export"
IMPORTS = {
    "OTel SDK": (None, _OTEL),
    "vcrpy": (None, "import vcr"),
    "reeltime": ("tracers", "import reeltime"),
    "Logfire": ("tracers", "import logfire"),
    "Langfuse": (None, "import langfuse"),
}
_STARTS = {
    "package": (None, "import backtrail"),
    "names": (None, "from backtrail import agent, init, tool"),
    "first call": (None, "import backtrail; backtrail.init(); backtrail.tool(lambda: 1)()"),
    "OTel's first call": (
        None,
        f"{_OTEL}; import opentelemetry.exporter.otlp.proto.http.trace_exporter as http; "
        "sdk = opentelemetry.sdk.trace; provider = sdk.TracerProvider(); "
        "provider.add_span_processor(sdk.export.BatchSpanProcessor(http.OTLPSpanExporter(sys.argv[1]))); "
        "provider.get_tracer('benchmark').start_span('work').end()",
    ),
}


class Sink(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/v1/traces"
        self.kept: Counter[str] = Counter()
        Thread(target=self.serve_forever, daemon=True).start()

    def count(self, data: bytes) -> None:
        for mark in (FINISHED, OPEN):
            self.kept[mark] += data.count(mark.encode())

    def handle_error(self, *_: Any) -> None:
        """A sender that is killed breaks its connection."""


class _Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Sink

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.count(gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body)
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None: ...


class Trial(NamedTuple):
    calls: int
    finished: int
    """The calls whose result reached a file or the sink."""
    has_open_call: bool
    cpu_us: float = 0
    growth_mb: float = 0


def run(sink: Sink, venv: str | None, *arguments: str) -> list[float]:
    """What a program prints. It runs in an empty folder, and the sink counts what it left there too."""
    with tempfile.TemporaryDirectory() as home:
        # With no upkeep process, the journal is still there to be counted.
        env = os.environ | {"BACKTRAIL_HOME": home, "BACKTRAIL_UPKEEP": "false", "PYTHONPATH": str(ROOT)}
        command = [str(python_of(venv)), *arguments, sink.url]
        done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
        if done.returncode not in (0, -signal.SIGKILL):
            raise SystemExit(f"{' '.join(arguments)} failed:\n{done.stderr}")
        for path in Path(home).rglob("*.jsonl"):
            with path.open("rb") as lines:
                for line in lines:
                    sink.count(line)
    return list(map(float, done.stdout.split()))


def trial(sink: Sink, name: str, size: str, calls: int, ending: str) -> Trial:
    tracer = TRACERS[name]
    if ending != "kill":
        calls = max(int(round(calls * tracer.share, -2)), 100)
    sink.kept.clear()
    figures = run(sink, tracer.venv, "-m", "benchmarks.tracers", name, size, str(calls), ending)
    # A tracer that stored nothing would look cheap, and one that the sink cannot read would look unsafe.
    if ending == "flush" and sink.kept[FINISHED] != calls + 1:
        raise SystemExit(f"{name} stored {sink.kept[FINISHED]:,} of {calls + 1:,} calls.")
    return Trial(calls, sink.kept[FINISHED], sink.kept[OPEN] > 0, *figures)


def best_of(rounds: int, names: Iterable[str], measure: Callable[[str], float]) -> dict[str, float]:
    figures: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name, taken in figures.items():
            taken.append(measure(name))
    return {name: min(taken) for name, taken in figures.items()}


def call_rows(sink: Sink, rounds: int, scale: float) -> Iterator[Row]:
    names = [name for name, tracer in TRACERS.items() if python_of(tracer.venv)]

    def cost(label: str, size: str, calls: int, target: float) -> Row:
        cpu_us = best_of(rounds, names, lambda name: trial(sink, name, size, calls, "flush").cpu_us)
        return versus_best(f"CPU per traced call, {label}", cpu_us.pop(OURS), cpu_us, "µs", target)

    def safety(measure: str, calls: int, size: str, ending: str, say: Callable[[Trial], str]) -> Row:
        said = {name: say(trial(sink, name, size, calls, ending)) for name in names}
        ours, target = said.pop(OURS), say(Trial(calls, calls, has_open_call=True))
        return Row(measure, ours, "; ".join(map(" ".join, said.items())), target, ours == target)

    yield cost("small arguments", "small", int(20_000 * scale), 4)
    yield cost("20 KB of new messages", "large", int(3000 * scale), 3)
    yield safety("Calls left of 200 after `kill -9`", 200, "small", "kill", _left)
    burst = max(int(round(50_000 * scale, -2)), 100)
    yield safety("Calls dropped in a burst, of 20 KB each", burst, "large", "burst", _dropped)
    long = trial(sink, OURS, "small", int(1_000_000 * scale), "flush")
    yield under(f"Memory growth over {long.calls:,} calls", long.growth_mb, 1, "MB")


def _left(result: Trial) -> str:
    return f"{result.finished}" + ", and the open one" * result.has_open_call


def _dropped(result: Trial) -> str:
    return f"{result.calls - result.finished:,} of {result.calls:,}"


def start_rows(sink: Sink, rounds: int) -> Iterator[Row]:
    programs = _STARTS | {name: program for name, program in IMPORTS.items() if python_of(program[0])}

    def run_ms(name: str) -> float:
        """From its first line to its last: what a program does at exit is left out."""
        venv, program = programs[name]
        timed = f"started = time.perf_counter(); {program}; print(time.perf_counter() - started, flush=True)"
        return run(sink, venv, "-c", f"import os, sys, time; {timed}; os._exit(0)")[0] * 1000

    ms = best_of(rounds, programs, run_ms)
    package, names, first_call, otel_first_call = map(ms.pop, _STARTS)
    yield versus_best("Import of `init`, `agent` and `tool`", names, ms, "ms", 2)
    yield versus_best("`import backtrail` alone", package, ms, "ms", 2)
    yield versus("From import to the first recorded call", first_call, "OTel SDK", otel_first_call, "ms", 2)
    added_ms = _start_ms("-m", "backtrail", "run", "--", sys.executable) - _start_ms()
    yield under("`backtrail run`, added to a program's start", added_ms, 100, "ms")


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="start-up times get twice as many")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of calls")
    options = parser.parse_args()
    with Sink() as sink:
        for rows in (call_rows(sink, options.rounds, options.scale), start_rows(sink, 2 * options.rounds)):
            for row in rows:
                report(row)


if __name__ == "__main__":
    main()

"""`backtrail serve` under OTLP load, beside MLflow and Phoenix.

The load is runs of 20 spans with OpenInference attributes: a root, 9 tools, and 10 model calls that
carry the growing history, about 112 MB in all. One client sends 100 spans a request, as protobuf.

Each server first gets one request and one search that are not timed, so that it has loaded its code.
The same test says when each server's spans are queryable: a search of all runs for a rare word has
returned the two runs that hold it, an early one and the very last. Backtrail prices and diagnoses the
runs that a query returns at once, and the others afterwards. The time until that is done too is printed.
Phoenix's search covers inputs and outputs, as its search box does, and the others' cover all text.
"""

import argparse
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx2

from backtrail.formats.traces import encode
from backtrail.formats.traces.span import ForeignSpan
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import Row, median_ms, prose, report, under, versus_best
from benchmarks.servers import Backtrail, Server, peer_servers

SPANS_PER_RUN = 20
RUNS_PER_REQUEST = 5
SPANS_PER_REQUEST = RUNS_PER_REQUEST * SPANS_PER_RUN
RARE_WORD = "zanzibar"
_MODEL_CALLS = 10
_SPAN_STARTS = ("span.start", "llm.request", "tool.call.start")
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


def measure(kind: type[Server], bodies: list[bytes], rare_runs: Collection[int]) -> Figures:
    warm_up, *load = bodies
    spans = len(load) * SPANS_PER_REQUEST
    with tempfile.TemporaryDirectory() as folder:
        # The first start makes the database and compiles bytecode, which only ever happens once.
        with kind(folder):
            pass
        with kind(folder) as server:
            time.sleep(2)
            memory_mb = server.memory_mb()
            server.send(warm_up)
            server.wait_until_stored(SPANS_PER_REQUEST)
            server.list_runs(RARE_WORD)
            started = time.perf_counter()
            for body in load:
                server.send(body)
            server.wait_until_stored(SPANS_PER_REQUEST + spans)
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
        disk = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    disk_ratio = disk / sum(map(len, bodies))
    return Figures(durable_us, queryable_us, idle_us, *reads_ms, server.start_s, memory_mb, disk_ratio)


def left_after_a_kill(kind: type[Server], bodies: list[bytes]) -> str:
    """The server is killed as soon as it has acknowledged the last request."""
    with tempfile.TemporaryDirectory() as folder:
        with kind(folder) as server:
            for body in bodies:
                server.send(body)
            server.stop(signal.SIGKILL)
        left = 0
        with kind(folder) as server:
            for number in range(len(bodies) * RUNS_PER_REQUEST):
                with suppress(httpx2.HTTPStatusError):
                    left += server.open_run(trace_id(number)).count(kind.span_mark)
    return f"{kind.__name__} {left:,} of {len(bodies) * SPANS_PER_REQUEST:,}"


def survival(kills: int) -> Row:
    """Kills the server under load. Like a real sender, the client sends again what was not acknowledged."""
    generator, acknowledged_runs = random.Random(0), 0
    with tempfile.TemporaryDirectory() as name:
        for _ in range(kills):
            with Backtrail(name) as server, suppress(httpx2.TransportError):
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
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    kinds = peer_servers()

    firsts = range(0, max(options.runs, 10) + RUNS_PER_REQUEST, RUNS_PER_REQUEST)
    rare_runs = (7, firsts[-1] + RUNS_PER_REQUEST - 1)
    bodies = [request_body(first, rare_runs) for first in firsts]
    print(
        f"{options.runs * SPANS_PER_RUN:,} spans, {sum(map(len, bodies[1:])) / 1e6:.0f} MB", file=sys.stderr
    )
    ours = measure(Backtrail, bodies, rare_runs)
    print(f"Until every run is priced and diagnosed too: {ours.idle_us:.0f} µs a span", file=sys.stderr)
    peers = {kind.__name__: measure(kind, bodies, rare_runs) for kind in kinds}
    for title, field, unit, times_less in COMPARED:
        theirs = {name: getattr(figures, field) for name, figures in peers.items()}
        report(versus_best(title, getattr(ours, field), theirs, unit, times_less))
    disks = ", ".join(f"{name} {figures.disk_ratio:.3g}" for name, figures in peers.items())
    report(under("Disk / OTLP payload", ours.disk_ratio, 0.10, "")._replace(peer=disks))
    if options.kills:
        left = [f"{left_after_a_kill(kind, bodies[:20])} after one" for kind in kinds]
        report(survival(options.kills)._replace(peer="; ".join(left)))


if __name__ == "__main__":
    main()

"""One traced function under each tracer, and the program that `benchmarks.recording` runs to call it.

All store the arguments and the result. Backtrail and reeltime write files, and the others send OTLP/HTTP to
a sink on 127.0.0.1, with their default batching. Logfire and MLflow do so by their OTLP setting.
"""

import json
import os
import random
import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.harness import prose

FINISHED = "all-done"
"""In each result, and nowhere else."""
OPEN = "the open call"
Traced = tuple[Callable[..., Any], Callable[[], object]]
"""The function, and what flushes its queue."""


def work(query: Any, limit: int) -> dict[str, Any]:
    if limit < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"hits": limit, "status": FINISHED}


def with_backtrail() -> Traced:
    import backtrail

    backtrail.init()
    return backtrail.tool(work), lambda: None


def with_otel() -> Traced:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("benchmark")

    def traced(query: Any, limit: int) -> Any:
        with tracer.start_as_current_span("work") as span:
            span.set_attribute("input.value", json.dumps({"query": query, "limit": limit}))
            result = work(query, limit)
            span.set_attribute("output.value", json.dumps(result))
            return result

    return traced, provider.force_flush


def with_reeltime() -> Traced:
    import reeltime

    reeltime.install(tape_dir="tapes")
    return reeltime.tool(work), lambda: None


def with_logfire() -> Traced:
    import logfire

    logfire.configure(send_to_logfire=False, console=False)
    return logfire.instrument(record_return=True)(work), logfire.force_flush


def with_langfuse() -> Traced:
    import langfuse

    sink = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
    client = langfuse.Langfuse(public_key="public", secret_key="secret", base_url=sink)
    return langfuse.observe(work), client.flush


def with_mlflow() -> Traced:
    import mlflow
    from mlflow.tracing.provider import provider

    return mlflow.trace(work), lambda: provider.get().force_flush()


class Tracer(NamedTuple):
    trace: Callable[[], Traced]
    venv: str | None = None
    share: float = 1
    """Of the calls that a row makes. The slow ones get fewer."""


TRACERS = {
    "Backtrail": Tracer(with_backtrail),
    "OTel SDK": Tracer(with_otel),
    "reeltime": Tracer(with_reeltime, "tracers", 0.1),
    "Logfire": Tracer(with_logfire, "tracers", 0.1),
    "Langfuse": Tracer(with_langfuse, None, 0.1),
    "MLflow": Tracer(with_mlflow, "mlflow", 0.1),
}


def main(name: str, size: str, calls: int, ending: str, sink: str) -> None:
    """Print the CPU microseconds per call, and how much the peak memory grew after the first tenth."""
    os.environ |= {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": sink, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
    traced, flush = TRACERS[name].trace()
    generator = random.Random(1)
    texts = [prose(generator, 1000) for _ in range(200)]

    def argument(n: int) -> Any:
        if size == "small":
            return f"weather in city {n}"
        return [{"role": "user", "content": f"{n} {texts[(n + i) % 200]}"} for i in range(20)]

    if ending == "flush":
        # What a tracer loads for its first call would weigh most on those that get few.
        traced(argument(-1), 3)
        flush()
    spent, early_peak_kb = 0.0, 0
    for first in range(0, calls, 100):
        arguments = [argument(n) for n in range(first, first + 100)]
        started = time.process_time()
        for each in arguments:
            traced(each, 3)
        # Flushing before a peer's queue overflows keeps dropped spans from making it look cheap.
        if ending == "flush" and (first % 500 == 400 or first + 100 >= calls):
            flush()
        spent += time.process_time() - started
        if first <= calls // 10:
            early_peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if ending == "kill":
        traced(OPEN, -1)
    flush()
    print(spent / calls * 1e6, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early_peak_kb) / 1024)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4], sys.argv[5])

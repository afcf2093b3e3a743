"""An async web service under load, beside readers and `prune`, with recording and without.

    python -m benchmarks.soak [--seconds 600] [--concurrency 200] [--workers 3] [--tool-ms 200]

Each request is one run: three model calls of 200 ms over aiohttp, and two tool calls. Linux only.
"""

import argparse
import asyncio
import itertools
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from backtrail.analysis.intervals import percentile
from backtrail.model.events import Event, encode_events
from backtrail.record.helper import lock_path
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import Row, python, report, under
from benchmarks.soak_service import STEPS

_WARM_UP_S = 5
_READER_PAUSE_S = 1
_READERS = (["ls"], ["show", "last"], ["search", "refund"], ["stats"], ["prune", "--yes"])
_TICKET = re.compile(rb"ticket-[0-9]+")


@dataclass
class _Phase:
    latencies_ms: list[float] = field(default_factory=list)
    tickets: set[str] = field(default_factory=set)
    memory_mb: list[float] = field(default_factory=list)
    """Of the workers together, each second."""
    open_files: list[float] = field(default_factory=list)
    helper_mb: list[float] = field(default_factory=list)
    journals: list[float] = field(default_factory=list)
    cpu_s: float = 0
    queued_s: float = 0
    """How long the workers waited for a core. If that is much, the machine set the P99."""
    readings: int = 0

    def describe(self, name: str, seconds: float) -> str:
        p50, p99 = (percentile(self.latencies_ms, rank) for rank in (50, 99))
        return (
            f"{name}: {len(self.latencies_ms) / seconds:.0f} runs/s, P50 {p50:.0f} ms, P99 {p99:.0f} ms, "
            f"{self.cpu_s / len(self.tickets) * 1000:.2f} ms of the workers' CPU per run, "
            f"{self.queued_s / len(self.tickets) * 1000:.1f} ms of waiting for a core, "
            f"{self.readings} reading commands"
        )


@contextmanager
def _listening(*arguments: str, env: dict[str, str]) -> Iterator[tuple[int, int]]:
    """A Python program that is handed a listening socket as its last argument. Gives its id and port."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        command = [sys.executable, *arguments, str(listener.fileno())]
        with subprocess.Popen(command, env=os.environ | env, pass_fds=[listener.fileno()]) as process:
            try:
                yield process.pid, listener.getsockname()[1]
            finally:
                process.terminate()


async def _load(port: int, options: argparse.Namespace, phase: _Phase) -> None:
    numbers, draw = itertools.count(), random.Random(0)

    async def ask() -> None:
        # A connection each, or all the users could stay with the worker that started first.
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        ticket = f"ticket-{next(numbers)}"
        writer.write(f"GET /{ticket} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
        if f": {ticket}\r\n".encode() not in (head := await reader.readuntil(b"\r\n\r\n")):
            raise RuntimeError(f"The service answered {head!r} for {ticket}.")
        phase.tickets.add(ticket)
        writer.close()

    async def user() -> None:
        await asyncio.sleep(draw.uniform(0, _WARM_UP_S / 2))
        while (sent := time.monotonic()) < start + options.seconds:
            await ask()
            if sent > start:
                phase.latencies_ms.append((time.monotonic() - sent) * 1000)

    await ask()
    start = time.monotonic() + _WARM_UP_S
    await asyncio.gather(*(user() for _ in range(options.concurrency)))


def _read_and_prune(settings: Settings, phase: _Phase, stop: threading.Event) -> None:
    """`prune` has runs to delete, which are planted, and moves the service's own to cold storage."""
    env = {"BACKTRAIL_HOME": settings.home, "BACKTRAIL_COLD_AFTER_DAYS": str(10 / 86_400)}
    commands = itertools.cycle(_READERS)
    while not stop.wait(_READER_PAUSE_S):
        if not phase.tickets:
            continue
        if "prune" in (command := next(commands)):
            with Workspace(settings) as workspace:
                workspace.add(event for _ in range(100) for event in _expired_run())
        python("-m", "backtrail", *command, env=env)
        phase.readings += 1


def _expired_run() -> list[Event]:
    id, ts = os.urandom(16).hex(), time.time() - 60 * 86_400
    return [Event(ts, id, id, id[:16], None, type, {"name": "old"}) for type in ("run.start", "run.end")]


def _watch(master: int, settings: Settings, phase: _Phase, stop: threading.Event) -> None:
    while not stop.wait(1):
        if not phase.latencies_ms:
            continue
        workers = Path(f"/proc/{master}/task/{master}/children").read_text().split()
        phase.memory_mb.append(sum(map(_memory_mb, workers)))
        phase.open_files.append(sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in workers))
        times_ns = [Path(f"/proc/{pid}/schedstat").read_text().split() for pid in workers]
        phase.cpu_s, phase.queued_s = (sum(int(times[n]) for times in times_ns) / 1e9 for n in (0, 1))
        with suppress(OSError):
            phase.journals.append(len(os.listdir(settings.home_path / "journal")))
            phase.helper_mb.append(_memory_mb(lock_path(settings).read_text().strip()))


def _memory_mb(pid: str) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _run_phase(settings: Settings, env: dict[str, str], options: argparse.Namespace) -> _Phase:
    phase, stop = _Phase(), threading.Event()
    uvicorn = f"-m uvicorn benchmarks.soak_service:app --workers {options.workers} --lifespan off "
    uvicorn += "--log-level warning --timeout-worker-healthcheck 60 --fd"
    with _listening(*uvicorn.split(), env=env) as (master, port), ThreadPoolExecutor() as pool:
        beside = [
            pool.submit(_read_and_prune, settings, phase, stop),
            pool.submit(_watch, master, settings, phase, stop),
        ]
        try:
            asyncio.run(_load(port, options, phase))
        finally:
            stop.set()
        for job in beside:
            job.result()
    return phase


def _lost_and_mixed(settings: Settings, tickets: set[str]) -> tuple[int, int]:
    whole: Counter[str] = Counter()
    mixed = 0
    with Workspace(settings) as workspace:
        workspace.fold()
        for (run_id,) in workspace.store.rows("SELECT DISTINCT run_id FROM segments WHERE machine != ''"):
            run = workspace.get(run_id)
            mixed += len(set(_TICKET.findall(encode_events(run.events)))) != 1
            if run.status == "ok" and not run.obstacles and [s.status for s in run.steps] == ["ok"] * STEPS:
                whole[run.input["ticket"]] += 1
    return len(tickets - whole.keys()), mixed + whole.total() - len(whole)


def _flat(measure: str, samples: list[float], unit: str) -> Row:
    """The second quarter against the last, since caches still fill in the first."""
    quarter = max(len(samples) // 4, 1)
    early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
    return Row(measure, f"{early:,.0f} to {late:,.0f} {unit}".strip(), "", "within 10%", late <= early * 1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=25, help="with recording")
    parser.add_argument("--bare-seconds", type=float, help="without it; by default the same")
    parser.add_argument("--concurrency", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--tool-ms", type=float, default=200)
    options = parser.parse_args()
    if sys.platform != "linux" or options.workers < 2 or options.seconds < 5:
        parser.error("this needs Linux, two workers and five seconds")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        _listening("-m", "benchmarks.soak_service", env={}) as (_, model_port),
    ):
        settings = Settings(home=home)
        env = {
            "BACKTRAIL_HOME": home,
            "SOAK_MODEL": f"http://127.0.0.1:{model_port}",
            "SOAK_TOOL_S": str(options.tool_ms / 1000),
        }
        # Recording goes first, so that the readers have runs to read in both phases.
        recorded = _run_phase(settings, env | {"SOAK_RECORD": "1"}, options)
        lost, mixed = _lost_and_mixed(settings, recorded.tickets)
        with Workspace(settings) as workspace:
            workspace.sync()
        recorded_seconds, options.seconds = options.seconds, options.bare_seconds or options.seconds
        bare = _run_phase(settings, env, options)
    print(
        recorded.describe("Recorded", recorded_seconds),
        bare.describe("Not recorded", options.seconds),
        sep="\n",
    )
    print(f"At most {max(recorded.journals):.0f} journals at a time.")
    slower = (percentile(recorded.latencies_ms, 99) or 0) / (percentile(bare.latencies_ms, 99) or 1) - 1
    report(
        Row("Soak: runs lost", f"{lost} of {len(recorded.tickets):,}", "", "none", not lost),
        Row("Soak: runs mixed or doubled", str(mixed), "", "none", not mixed),
        _flat("Soak: the workers' memory", recorded.memory_mb, "MB"),
        _flat("Soak: the workers' open files", recorded.open_files, ""),
        *(
            [_flat("Soak: the helper's memory", recorded.helper_mb, "MB")]
            if len(recorded.helper_mb) > 8
            else []
        ),
        under("Soak: P99 above that without recording", slower * 100, 5, "%"),
    )


if __name__ == "__main__":
    main()

"""Kills writers, the shipper and the server at random, and fills their disk. No finished step may vanish.

    python -m benchmarks.crashes [--kills 100] [--seed 1] [--disk FOLDER] [--store URL]

`--disk` is an empty file system of at most 256 MB, which this fills to the last byte. Without it, a limit
on the size of files stands in for the full disk. `--store` is an empty ClickHouse database, which two servers
then share: each shipment goes to either. Linux only.
"""

import argparse
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from backtrail.fleet.receiving import losses
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import Row, python, report

_WRITERS = 3
_KILLS_PER_FILL = 20
_FULL_FOR_S = 0.5
_STEPS_WHILE_FULL = 20
_MAX_DISK_BYTES = 256 * 2**20

# Each program says when it is at work. A writer then names each step that has returned.
_WRITER = """
import itertools, os, time, backtrail

backtrail.init()
me = os.urandom(6).hex()

@backtrail.tool
def step(key):
    time.sleep(0.01)
    return key + " result" * 100

@backtrail.agent
def job(name):
    for number in range(5):
        step(key := f"{name}-{number}")
        os.write(1, f"{key}\\n".encode())

for number in itertools.count():
    job(f"{me}-{number}")
"""
_SHIPPER = """
import random, sys, time
import httpx2
from backtrail.errors import BacktrailError
from backtrail.fleet import shipping
from backtrail.settings import load_settings
from backtrail.workspace import Workspace

def balance(client, request, *, send=httpx2.Client.send, **options):
    request.url = request.url.copy_with(port=int(random.choice(sys.argv[1:])))
    return send(client, request, **options)

httpx2.Client.send = balance
shipping._TIDY_EVERY_S = 0
shipper = shipping.Shipper(Workspace(load_settings()), lambda message: None)
print("ready", flush=True)
while True:
    try:
        shipper.ship()
    except (BacktrailError, OSError):
        pass
    time.sleep(0.02)
"""


class Tally(NamedTuple):
    kills: Counter[str]
    finished: int
    missing: int
    counted_lost: int
    """As the server's metrics have it."""
    repeated: int
    """Events that the server holds more than once."""
    still_running: int


class _Victim:
    """A program that is started again whenever it is killed."""

    def __init__(self, role: str, arguments: list[str], env: dict[str, str]) -> None:
        self.role, self.said = role, list[str]()
        self._command, self._env = [sys.executable, *arguments], os.environ | env
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            self._command,
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._at_work = threading.Event()
        self._listener = threading.Thread(target=self._listen)
        self._listener.start()

    def wait_until_at_work(self) -> None:
        if not self._at_work.wait(120) or self.process.poll() is not None:
            raise RuntimeError(f"The {self.role} stopped by itself:\n" + "\n".join(self.said[-30:]))

    def wait_for_lines(self, more: int) -> None:
        wanted = len(self.said) + more
        while len(self.said) < wanted and self.process.poll() is None:
            time.sleep(0.01)

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._listener.join()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self.said.append(line.strip())
                self._at_work.set()
        self._at_work.set()


def torment(folder: Path, kills: int, seed: int, disk: Path | None = None, store: str = "") -> Tally:
    draw, killed = random.Random(seed), Counter[str]()
    running = ExitStack()
    ports = [running.enter_context(reserved_port()) for _ in range(1 + bool(store))]
    hubs = [{"BACKTRAIL_HOME": str(folder / port), "BACKTRAIL_STORE": store} for port in ports]
    machine = {
        "BACKTRAIL_HOME": str((disk or folder) / "machine"),
        "BACKTRAIL_STORE": "",
        "BACKTRAIL_SERVER": f"http://127.0.0.1:{ports[0]}",
        "BACKTRAIL_SHIP": "1",
        "BACKTRAIL_UPKEEP": "0",
        "BACKTRAIL_KEEP_SHIPPED_HOURS": "0",
        "BACKTRAIL_MIN_FREE_MB": "1",
    }
    with running:

        def start(role: str, arguments: list[str], env: dict[str, str]) -> _Victim:
            running.callback((victim := _Victim(role, arguments, env)).kill)
            return victim

        serve = ["-m", "backtrail", "serve", "--port"]
        servers = [start("server", [*serve, port], hub) for port, hub in zip(ports, hubs, strict=True)]
        shipper = start("shipper", ["-c", _SHIPPER, *ports], machine)
        writers = [start("writer", ["-c", _WRITER], machine) for _ in range(_WRITERS)]

        def kill_one() -> None:
            victim = draw.choice([draw.choice(servers), shipper, draw.choice(writers)])
            victim.wait_until_at_work()
            time.sleep(draw.uniform(0, 0.4))
            victim.kill()
            victim.start()
            killed[victim.role] += 1

        for number in range(kills):
            if number % _KILLS_PER_FILL != min(kills, _KILLS_PER_FILL) // 2:
                kill_one()
                continue
            for victim in (shipper, *writers):
                victim.wait_until_at_work()
            with _filled(disk) if disk else _limited([shipper, *writers]):
                time.sleep(_FULL_FOR_S)
                writers[0].wait_for_lines(_STEPS_WHILE_FULL)
                kill_one()
        for victim in (*servers, shipper, *writers):
            victim.wait_until_at_work()
        for victim in (shipper, *writers):
            victim.kill()
        # With something to send, the shipper also reports the final count of losses.
        python("-c", "import backtrail; backtrail.init(); backtrail.agent(lambda: 0)()", env=machine)
        python("-m", "backtrail", "ship", env=machine)
    finished = {line for writer in writers for line in writer.said if not line.startswith("backtrail:")}
    return _tally(Settings(home=hubs[0]["BACKTRAIL_HOME"], store=store), finished, killed)


@contextmanager
def reserved_port(port: int = 0) -> Iterator[str]:
    """Linux gives it to no other program while its server is down, and still lets that server listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", port))
        yield str(holder.getsockname()[1])


@contextmanager
def _filled(disk: Path) -> Iterator[None]:
    filler, freed = disk / "filler", threading.Event()

    def keep_full() -> None:
        with filler.open("wb", buffering=0) as file:
            while not freed.wait(0.005):
                with suppress(OSError):
                    while file.write(bytes(2**16)):
                        pass

    (thread := threading.Thread(target=keep_full)).start()
    try:
        yield
    finally:
        freed.set()
        thread.join()
        filler.unlink()


@contextmanager
def _limited(victims: list[_Victim]) -> Iterator[None]:
    import resource

    def limit(size_bytes: int) -> None:
        for victim in victims:
            resource.prlimit(victim.process.pid, resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY))

    limit(100)
    yield
    limit(resource.RLIM_INFINITY)


def _tally(hub: Settings, finished: set[str], kills: Counter[str]) -> Tally:
    arrived: Counter[str] = Counter()
    repeated = running = 0
    with Workspace(hub) as workspace:
        for (run_id,) in workspace.store.rows("SELECT DISTINCT run_id FROM segments"):
            # As stored, since reading a run would hide a second copy.
            lines = [line for s in next(workspace.store.read([run_id])) for line in s.lines.splitlines()]
            repeated += len(lines) - len(set(lines))
            run = workspace.get(run_id)
            arrived.update(step.output.split()[0] for step in run.steps if step.status == "ok")
            running += run.status == "running"
        counted = losses(workspace.store).lost_calls
    repeated += arrived.total() - len(arrived)
    return Tally(kills, len(finished), len(finished - arrived.keys()), counted, repeated, running)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--disk", type=Path)
    parser.add_argument("--store", default="")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this needs Linux")
    if options.disk and (
        shutil.disk_usage(options.disk).total > _MAX_DISK_BYTES or any(options.disk.iterdir())
    ):
        parser.error("--disk must be an empty file system of at most 256 MB")
    with tempfile.TemporaryDirectory() as folder:
        try:
            tally = torment(Path(folder), options.kills, options.seed, options.disk, options.store)
        finally:
            if options.disk:
                shutil.rmtree(options.disk / "machine", ignore_errors=True)
    kills = ", ".join(f"{times} of the {role}" for role, times in sorted(tally.kills.items()))
    print(f"Kills: {kills}. {tally.finished:,} steps finished.")
    lost = f"{tally.missing:,} missing, {tally.counted_lost:,} counted"
    report(
        Row("Steps lost to the full disk", lost, "", "all counted", tally.missing <= tally.counted_lost),
        Row("Events that arrived twice", str(tally.repeated), "", "none", not tally.repeated),
        Row("Runs left running", str(tally.still_running), "", "none", not tally.still_running),
    )


if __name__ == "__main__":
    main()

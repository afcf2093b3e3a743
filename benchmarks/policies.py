"""What policies add to a call, and how long `chaos` takes: `python -m benchmarks.policies`."""

import argparse
import asyncio
import inspect
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import backtrail
from benchmarks.harness import Row, python, report, under

CHAOS_AGENT = """
import backtrail

@backtrail.tool(retry=backtrail.Retry(backoff_s=5), fallback=lambda page: "unknown")
def fetch(page):
    return f"page {page}"

@backtrail.llm(retry=backtrail.Retry(backoff_s=5))
def summarise(prompt):
    return f"about {prompt}"

print([summarise(fetch(page)) for page in range(10)])
"""


def route(origin: str) -> str:
    return origin


async def route_async(origin: str) -> str:
    return origin


def timer(function: Any, calls: int) -> Callable[[], float]:
    """Gives microseconds per call, by the wall clock: a hand-over to a thread costs more than its CPU."""

    async def call_async() -> None:
        for _ in range(calls):
            await function("Taipei")
        # Lets the loop drop its cancelled timers, which is part of the cost.
        await asyncio.sleep(0)

    def measure() -> float:
        started = time.perf_counter()
        if inspect.iscoroutinefunction(function):
            asyncio.run(call_async())
        else:
            for _ in range(calls):
                function("Taipei")
        return (time.perf_counter() - started) / calls * 1e6

    return measure


def added(measure: str, function: Any, calls: int, **timeout: float) -> Row:
    policies: dict[str, Any] = {
        "retry": backtrail.Retry(),
        "breaker": backtrail.Breaker(),
        "fallback": route,
        **timeout,
    }
    plain, guarded = (
        timer(backtrail.tool(function), calls),
        timer(backtrail.tool(function, **policies), calls),
    )
    plain_us, guarded_us = map(min, zip(*((plain(), guarded()) for _ in range(9)), strict=True))
    return under(measure, guarded_us - plain_us, 10, "µs")


def chaos(folder: str) -> Row:
    Path(folder, "agent.py").write_text(CHAOS_AGENT)
    env = {"BACKTRAIL_HOME": str(Path(folder, "chaos"))}
    python("-m", "backtrail", "run", "--", sys.executable, "agent.py", env=env, cwd=folder)
    started = time.perf_counter()
    # The exit code is its verdict on the agent.
    with suppress(subprocess.CalledProcessError):
        python("-m", "backtrail", "chaos", "last", "--report", "report.json", env=env, cwd=folder)
    elapsed_s = time.perf_counter() - started
    trials = len(json.loads(Path(folder, "report.json").read_text())["trials"])
    return under(f"`chaos` on 20 steps ({trials} trials)", elapsed_s, 30, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=3000)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        report(chaos(folder))
        backtrail.init(home=folder)
        report(
            added("Retry, breaker and fallback, added to a recorded tool", route, calls),
            added("All policies, added to a recorded async tool", route_async, calls, timeout=60),
            added("All policies, added to a recorded plain tool (a thread)", route, calls, timeout=60),
        )


if __name__ == "__main__":
    main()

"""What the benchmarks share: timing, a quiet environment, and one form of result."""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# A start that compiles its source anew would be timed at several times its cost.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The shell's own settings could send the benchmarks' spans to a real service.
for _name in list(os.environ):
    if _name.startswith(("OTEL_", "LANGFUSE_", "LOGFIRE_", "MLFLOW_", "PHOENIX_", "REELTIME_")):
        del os.environ[_name]
# Peers upload traces, check versions and fetch price lists unless told not to.
os.environ |= {
    "DO_NOT_TRACK": "1",
    "no_proxy": "*",
    "DISABLE_TELEMETRY": "1",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_GCE_CHECK": "true",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Row(NamedTuple):
    measure: str
    ours: str
    peer: str
    target: str
    met: bool


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def versus(measure: str, ours: float, peer_name: str, peer: float, unit: str, times_less: float) -> Row:
    """A figure that should be `times_less` times less than a peer's."""
    ratio = peer / ours if ours > 0 else float("inf")
    # A figure is often a difference of two times, and so may be lost in their noise.
    result = f"{_figure(ours)} {unit}" + f" ({ratio:,.1f}x less)" * (ours > 0 and peer > 0)
    return Row(
        measure, result, f"{peer_name} {_figure(peer)} {unit}", f"{times_less:g}x less", ratio >= times_less
    )


def versus_best(measure: str, ours: float, peers: Mapping[str, float], unit: str, times_less: float) -> Row:
    """Judged against the best of `peers`, which is named first."""
    if not peers:
        return Row(measure, f"{_figure(ours)} {unit}", "no peer ran", f"{times_less:g}x less", False)
    best, *others = sorted(peers, key=peers.__getitem__)
    row = versus(measure, ours, best, peers[best], unit, times_less)
    return row._replace(peer=", ".join([row.peer, *(f"{name} {_figure(peers[name])}" for name in others)]))


def under(measure: str, ours: float, limit: float, unit: str) -> Row:
    return Row(measure, f"{_figure(ours)} {unit}", "", f"under {limit:,g} {unit}", ours < limit)


def report(*rows: Row) -> None:
    """Print rows of the Markdown table in `docs/benchmarks.md`."""
    for row in rows:
        print("|", " | ".join(row[:-1]), "|", "met" if row.met else "**missed**", "|", flush=True)


def median_ms(action: Callable[[], object], repeat: int = 9) -> float:
    times = []
    for _ in range(repeat):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def python(*args: str, env: dict[str, str] | None = None, cwd: str | None = None) -> str:
    """The standard output of a fresh interpreter."""
    command = [sys.executable, *args]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, env=environment, cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


_WORDS: Sequence[str] = (  # noqa: SIM905
    "the order was shipped to a customer who asked about refund policy and flight booking status for "
    "tomorrow please check account balance, then summarise 42 results. Invoice 2027 total is $135.28 "
    "warehouse delivery weather route search document: section quarterly revenue grew by 7% while "
    "support ticket remains open 请 查询 订单 退款 天气 航班 客户 已经 完成"
).split()


def prose(generator: random.Random, size_bytes: int) -> str:
    """English and Chinese words with some numbers, about `size_bytes` long."""
    return " ".join(generator.choices(_WORDS, k=size_bytes // 6))

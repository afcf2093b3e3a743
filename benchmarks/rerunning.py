"""How long `replay`, `fork` and `bisect` take as commands, with a model that answers at once."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Row, python, report

PROGRAM = """
import os, random, sys, backtrail

@backtrail.llm
def model(messages):
    slips = len(messages) == 15 and (os.getenv("UNLUCKY") or random.SystemRandom().random() < 0.1)
    return {"role": "assistant", "content": "弄错了" if slips else f"请查询订单 {len(messages)}"}

@backtrail.tool
def search(query): return [f"{query} 已经完成"] * 20

messages = [{"role": "user", "content": "我的订单在哪里"}]
for turn in range(int(sys.argv[1]) // 2):
    messages += [model(messages[-40:]), {"role": "user", "content": str(search(f"订单 {turn}"))}]
print("lost" if any(message["content"] == "弄错了" for message in messages) else "delivered")
"""


@contextmanager
def project() -> Iterator[str]:
    """A new one for each measure, so that none pays for indexing another's runs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "agent.py").write_text(PROGRAM, encoding="utf-8")
        yield folder


def seconds(folder: str, *words: str, **env: str) -> float:
    started = time.perf_counter()
    python("-m", "backtrail", *words, env={"BACKTRAIL_HOME": f"{folder}/home", **env}, cwd=folder)
    return time.perf_counter() - started


def record(folder: str, steps: int) -> float:
    return seconds(folder, "run", "--", sys.executable, "agent.py", str(steps), UNLUCKY="1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=10_000, help="steps in the long run")
    large = parser.parse_args().large
    for steps in (6, 1000, large):
        with project() as folder:
            recording_s, replay_s = record(folder, steps), seconds(folder, "replay")
            figures = f"{replay_s:.2f} s", f"`run` {recording_s:.2f} s", "under twice `run`"
            report(Row(f"`replay` of {steps:,} steps", *figures, replay_s < 2 * recording_s))
    with project() as folder:
        recording_s = record(folder, 32)
        commands = {
            "`fork --samples 20` of 32 steps": ("fork", "last", "--at=17", "--samples=20"),
            "`bisect` of 16 turns": ("bisect", "last~20", "--expect=delivered"),
        }
        for measure, words in commands.items():
            took_s = seconds(folder, *words, "--report=report.json")
            forks = len(json.loads(Path(folder, "report.json").read_bytes())["runs"])
            figures = f"{took_s / forks:.2f} s", f"`run` {recording_s:.2f} s", "under `run`"
            report(Row(f"{measure}, for each of {forks} forks", *figures, took_s / forks < recording_s))


if __name__ == "__main__":
    main()

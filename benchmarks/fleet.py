"""What a step costs a fleet in bytes and processor time: the figures behind `docs/deployment.md`.

    python -m benchmarks.fleet [--runs 2000] [--keep FOLDER]

A run has five model calls and five tool calls, each with 600 bytes of new text, and a system prompt of 2 KB.
"""

import argparse
import gzip
import random
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from backtrail.fleet import wire
from backtrail.fleet.receiving import Dock
from backtrail.model.events import HEADER_LINE
from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks.harness import prose, python

_STEPS = 10
_SHIPMENT_RUNS = 100
_RECORD = "import sys; from benchmarks.fleet import record; record(int(sys.argv[1]))"


def record(runs: int) -> None:
    import backtrail

    backtrail.init()
    draw = random.Random(0)
    system = prose(draw, 2000)

    def text() -> str:
        # The prose has few words, and would compress too well without the ids.
        return f"{prose(draw, 480)} {' '.join(str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(3))}"

    ask = backtrail.llm(name="gpt-4o-mini")(lambda messages: text())
    look_up = backtrail.tool(name="look_up")(lambda page: text())

    @backtrail.agent
    def support(question: str) -> None:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        for page in range(_STEPS // 2):
            messages.append({"role": "assistant", "content": ask(messages)})
            messages.append({"role": "user", "content": look_up(page)})

    for _ in range(runs):
        support(prose(draw, 100))


def _cpu_s(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


def _measure(settings: Settings, shipments: list[bytes], steps: int) -> str:
    with Workspace(settings) as workspace:
        dock = Dock(workspace)
        workspace.sync()
        receiving = indexing = 0.0
        for shipment in shipments:
            receiving += _cpu_s(lambda: dock.receive(gzip.decompress(shipment), wire.Sender()))  # noqa: B023
            indexing += _cpu_s(workspace.sync)
        workspace.store.reclaim()
        return (
            f"{workspace.store.size_bytes() / steps:,.0f} bytes stored, {receiving / steps * 1e6:,.0f} µs to "
            f"receive and {indexing / steps * 1e6:,.0f} µs to index: {steps / (receiving + indexing):,.0f} "
            "steps a second per core"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="leave the stores in this new folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, steps = options.keep or Path(scratch), options.runs * _STEPS
        env = {"BACKTRAIL_HOME": str(folder / "machine"), "BACKTRAIL_UPKEEP": "0"}
        python("-c", _RECORD, str(options.runs), env=env)
        journals = [path.read_bytes()[len(HEADER_LINE) :] for path in (folder / "machine/journal").iterdir()]
        journals.sort()
        shipments = [
            gzip.compress(b"".join([HEADER_LINE, *journals[start : start + _SHIPMENT_RUNS]]), 1)
            for start in range(0, len(journals), _SHIPMENT_RUNS)
        ]
        written, sent = sum(map(len, journals)) / steps, sum(map(len, shipments)) / steps
        print(f"Per step: {written:,.0f} bytes of journal, {sent:,.0f} bytes shipped")
        for name, store in (("SQLite", ""), ("ClickHouse", f"chdb://{folder / 'clickhouse'}")):
            print(f"{name}: {_measure(Settings(home=str(folder / name), store=store), shipments, steps)}")


if __name__ == "__main__":
    main()

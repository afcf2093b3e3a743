"""The viewer's pages: the list and a run over HTTP, a run of 50,000 steps in Chromium, and the dashboard.

    python -m benchmarks.viewer --mlflow-python VENV/bin/python

The list and the run are whole pages, the run's diagnosis included, on the load of `benchmarks.ingest`.
The list is asked for again and again, as an open page does, so the server has its rows rendered already.
MLflow's figures are only for the JSON that its pages then have to draw.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks import ingest, store
from benchmarks.harness import Row, median_ms, report, under, versus
from tests.support.browser import chromium
from tests.web.runs import long_run

_REPEAT = 41
_FRAME_MS = 1000 / 60
_SCROLL = """async (scroller) => {
    const frames = [];
    for (let last = await new Promise(requestAnimationFrame); frames.length < 300; ) {
        scroller.scrollTop += 100;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
}"""


class Pages(ingest.Backtrail):
    def list_runs(self, word: str = "") -> str:
        return self.get("/", q=word)

    def open_run(self, trace: str) -> str:
        return self.get(f"/runs/{trace}")


def list_and_open_ms(kind: type[ingest.Server], python: str, runs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, kind(Path(folder), python) as server:
        for first in range(0, runs, ingest.RUNS_PER_REQUEST):
            server.send(ingest.request_body(first))
        server.wait_until_idle()
        # Another run each time, so that no cache answers.
        unopened = map(ingest.trace_id, count())
        return median_ms(server.list_runs, _REPEAT), median_ms(
            lambda: server.open_run(next(unopened)), _REPEAT
        )


def everyday(mlflow_python: str | None, runs: int) -> Iterator[Row]:
    titles = ("The page of 50 runs", "The page of one run")
    ours = list_and_open_ms(Pages, sys.executable, runs)
    if mlflow_python:
        for title, own, peer in zip(
            titles, ours, list_and_open_ms(ingest.Mlflow, mlflow_python, runs), strict=True
        ):
            yield versus(title, own, "MLflow", peer, "ms", 2)
    else:
        yield from (under(*figures, "ms") for figures in zip(titles, ours, (6.5, 11), strict=True))


def long(steps: int) -> Iterator[Row]:
    """On a server that has shown no page yet."""
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        story = long_run(steps // 2)
        with Workspace(Settings(home=folder)) as workspace:
            workspace.add(story.events)
            workspace.sync()
        with Pages(Path(folder), sys.executable) as server:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            page.set_default_timeout(120_000)
            started = time.perf_counter()
            page.goto(f"{server.client.base_url.join('/runs/')}{story.id}", wait_until="commit")
            page.wait_for_selector(".row.tool b")
            yield under(f"First screen of {steps:,} steps", time.perf_counter() - started, 2, "s")
            page.wait_for_selector(".figures")
            print(
                f"With its diagnosis and every step: {time.perf_counter() - started:.1f} s", file=sys.stderr
            )
            frames_ms = page.locator(".scroller").evaluate(_SCROLL)
            slow_ms = statistics.quantiles(frames_ms, n=20)[-1]
            yield under("A frame while scrolling it, P95", slow_ms, round(1.5 * _FRAME_MS), "ms")


def dashboard(runs: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        with Workspace(Settings(home=folder)) as workspace:
            store.grow(workspace, runs)
        with Pages(Path(folder), sys.executable) as server:
            first_ms = median_ms(lambda: server.get("/reliability"), repeat=1)
            yield under(f"The dashboard over {runs:,} runs, first visit", first_ms, 1000, "ms")
            yield under(
                "The same, later", median_ms(lambda: server.get("/reliability"), repeat=5), 1000, "ms"
            )
            print(f"The page of 50 of them: {median_ms(server.list_runs, _REPEAT):.1f} ms", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mlflow-python", help="a Python that has MLflow; without it, nothing is compared")
    parser.add_argument("--runs", type=int, default=100, help="for the list, and at least 50")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--dashboard-runs", type=int, default=100_000)
    parser.add_argument("--only", choices=("everyday", "long", "dashboard"))
    options = parser.parse_args()

    parts = {
        "everyday": everyday(options.mlflow_python, max(options.runs, 50)),
        "long": long(options.steps),
        "dashboard": dashboard(options.dashboard_runs),
    }
    for name, rows in parts.items():
        if options.only in (None, name):
            report(*rows)


if __name__ == "__main__":
    main()

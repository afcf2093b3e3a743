"""The viewer's pages: the list and a run over HTTP, a run of 50,000 steps in Chromium, and the dashboard.

The list and the run are whole pages, the run's diagnosis included, on the load of `benchmarks.ingest`.
The list is asked for again and again, as an open page does, so the server has its rows rendered already.
The figures of MLflow and Phoenix are only for the JSON that their pages then have to draw.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count

from backtrail.settings import Settings
from backtrail.workspace import Workspace
from benchmarks import ingest, store
from benchmarks.harness import Row, median_ms, report, under, versus_best
from benchmarks.servers import Backtrail, Server, peer_servers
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


class Pages(Backtrail):
    def list_runs(self, word: str = "") -> str:
        return self.get("/", q=word)

    def open_run(self, trace: str) -> str:
        return self.get(f"/runs/{trace}")


def list_and_open_ms(kind: type[Server], runs: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, kind(folder) as server:
        for first in range(0, runs, ingest.RUNS_PER_REQUEST):
            server.send(ingest.request_body(first))
        server.wait_until_stored(runs * ingest.SPANS_PER_RUN)
        server.wait_until_idle()
        # Another run each time, so that no cache answers.
        unopened = map(ingest.trace_id, count())
        return median_ms(server.list_runs, _REPEAT), median_ms(
            lambda: server.open_run(next(unopened)), _REPEAT
        )


def everyday(kinds: list[type[Server]], runs: int) -> Iterator[Row]:
    ours = list_and_open_ms(Pages, runs)
    peers = {kind.__name__: list_and_open_ms(kind, runs) for kind in kinds}
    for at, title in enumerate(("The page of 50 runs", "The page of one run")):
        yield versus_best(title, ours[at], {name: ms[at] for name, ms in peers.items()}, "ms", 2)


def long(steps: int) -> Iterator[Row]:
    """On a server that has shown no page yet."""
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        story = long_run(steps // 2)
        with Workspace(Settings(home=folder)) as workspace:
            workspace.add(story.events)
            workspace.sync()
        with Pages(folder) as server:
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
        with Pages(folder) as server:
            first_ms = median_ms(lambda: server.get("/reliability"), repeat=1)
            yield under(f"The dashboard over {runs:,} runs, first visit", first_ms, 1000, "ms")
            yield under(
                "The same, later", median_ms(lambda: server.get("/reliability"), repeat=5), 1000, "ms"
            )
            print(f"The page of 50 of them: {median_ms(server.list_runs, _REPEAT):.1f} ms", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=100, help="for the list, and at least 50")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--dashboard-runs", type=int, default=100_000)
    parser.add_argument("--only", choices=("everyday", "long", "dashboard"))
    options = parser.parse_args()

    if options.only is None:
        # Playwright may have to download the browser, which it cannot do in Phoenix's network namespace.
        with chromium():
            pass
    if options.only in (None, "everyday"):
        report(*everyday(peer_servers(), max(options.runs, 50)))
    if options.only in (None, "long"):
        report(*long(options.steps))
    if options.only in (None, "dashboard"):
        report(*dashboard(options.dashboard_runs))


if __name__ == "__main__":
    main()

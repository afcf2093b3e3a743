"""What replay costs: one call among many beside vcrpy, and whole runs as pinned tests replay them."""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import vcr

import backtrail
from backtrail.assemble import assemble
from backtrail.capture import install_hooks
from backtrail.model.run import Run
from backtrail.record.content import Content
from backtrail.record.context import using
from backtrail.record.runs import end_run, start_run
from backtrail.replay.plan import Plan
from backtrail.replay.program import Program
from backtrail.replay.rerun import Rerunner
from backtrail.replay.scratch import read_journals
from backtrail.replay.verdict import judge
from backtrail.settings import Settings
from backtrail.testing import replay_call, replaying
from backtrail.workspace import Workspace
from benchmarks.harness import Row, median_ms, prose, python, report, under, versus
from tests.support.model_server import ModelServer

Bodies = list[dict[str, Any]]

REQUEST_BYTES = 20_000
HISTORY = 40
REPEAT = 3
PROGRAM = """
import backtrail

@backtrail.llm
def model(messages): return {"content": f"turn {len(messages)}"}

@backtrail.tool
def search(query): return [query] * 20

messages = []
for turn in range(10):
    messages += [model(messages), {"role": "tool", "content": str(search(f"query {turn}"))}]
"""


def record(settings: Settings, action: Callable[[], object]) -> Run:
    recorder = start_run(settings, Content(settings), {"name": "benchmark"})
    with using(recorder.scope):
        action()
    end_run(recorder)
    return read_journals(settings, recorder.address.run_id)


def unrelated_requests(count: int) -> Bodies:
    """Each is one new message: the worst case for Backtrail, and the best for vcrpy."""
    generator = random.Random(count)
    texts = (prose(generator, REQUEST_BYTES) for _ in range(count))
    return [{"model": "gpt-4o", "messages": [{"role": "user", "content": text}]} for text in texts]


def agent_requests(count: int) -> Bodies:
    """Each resends the last 40 messages of a conversation, two of them new."""
    generator = random.Random(count)
    roles = ("assistant", "user") * (count + HISTORY)
    said = [{"role": role, "content": prose(generator, REQUEST_BYTES // HISTORY)} for role in roles]
    return [{"model": "gpt-4o", "messages": said[2 * turn : 2 * turn + HISTORY]} for turn in range(count)]


def cpu_ms_per_call(client: httpx.Client, bodies: Bodies) -> float:
    started = time.process_time()
    for body in bodies:
        client.post("/v1/chat/completions", json=body).raise_for_status()
    return (time.process_time() - started) * 1000 / len(bodies)


def ours_ms(settings: Settings, client: httpx.Client, bodies: Bodies) -> float:
    """With the time to index the recording shared among the calls. They come in the reverse order."""
    run = record(settings, lambda: cpu_ms_per_call(client, bodies))
    times = []
    for _ in range(REPEAT):
        started = time.process_time()
        with replaying(run, settings=settings) as replay:
            cpu_ms_per_call(client, bodies[::-1])
            times.append(time.process_time() - started)
        assert replay.verdict.served == len(bodies)
    return min(times) * 1000 / len(bodies)


def client_ms(url: str, bodies: Bodies) -> float:
    """What httpx itself spends on a call that is answered from memory."""
    headers = {"content-type": "application/json"}
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers=headers, content=iter([b"{}"])))
    with httpx.Client(base_url=url, transport=transport) as client:
        return min(cpu_ms_per_call(client, bodies) for _ in range(REPEAT))


def vcr_ms(folder: str, client: httpx.Client, bodies: Bodies) -> float:
    """Of a sample of the calls, and without the time to load the cassette."""
    cassette = f"{tempfile.mkdtemp(dir=folder)}/cassette.yaml"
    with vcr.use_cassette(cassette, record_mode="all", match_on=("method", "path")):
        cpu_ms_per_call(client, bodies)
    times = []
    for _ in range(REPEAT):
        with vcr.use_cassette(cassette, record_mode="none", match_on=("method", "path", "body")):
            times.append(cpu_ms_per_call(client, bodies[::-10]))
    return min(times)


def pinned_agent_ms(settings: Settings, client: httpx.Client) -> float:
    @backtrail.tool
    def search(query: str) -> list[str]:
        return [prose(random.Random(query), 1000)]

    @backtrail.agent
    def agent(question: str) -> int:
        messages = [{"role": "user", "content": question}]
        for turn in range(10):
            reply = client.post("/v1/chat/completions", json={"model": "gpt-4o", "messages": messages})
            messages += [
                reply.json()["choices"][0]["message"],
                {"role": "user", "content": search(str(turn))[0]},
            ]
        return len(messages)

    events = record(settings, lambda: agent("Where is my order?")).events

    def replay() -> None:
        assert replay_call(assemble(events), agent, settings=settings).verdict.verdict == "faithful"

    return median_ms(replay)


def pinned_command_ms(settings: Settings, folder: str) -> float:
    Path(folder, "agent.py").write_text(PROGRAM)
    python(
        "-m",
        "backtrail",
        "run",
        "--",
        sys.executable,
        "agent.py",
        env={"BACKTRAIL_HOME": settings.home},
        cwd=folder,
    )
    with Workspace(settings) as workspace:
        run = workspace.load("last")

    def replay() -> None:
        rerunner = Rerunner(run, Program([sys.executable, "agent.py"], folder), settings)
        assert judge(run, rerunner.rerun(Plan())).verdict == "faithful"

    return median_ms(replay) - median_ms(lambda: python("agent.py", cwd=folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=int, default=1000, help="calls in the long run")
    large = parser.parse_args().large
    install_hooks()
    server = ModelServer()
    with tempfile.TemporaryDirectory() as folder, httpx.Client(base_url=server.url) as client:
        settings = Settings(home=f"{folder}/calls")
        for kind, requests in (("an agent's", agent_requests), ("an all-new", unrelated_requests)):
            small_ms, large_ms = (ours_ms(settings, client, requests(count)) for count in (105, large))
            peer_ms = vcr_ms(folder, client, requests(105))
            measure = f"CPU to replay {kind} 20 KB call among 105, with httpx's own"
            own_ms = client_ms(server.url, requests(105))
            report(
                versus(measure, small_ms, "vcrpy", peer_ms, "ms", 100),
                versus(
                    "The same without httpx's own", small_ms - own_ms, "vcrpy", peer_ms - own_ms, "ms", 100
                ),
                Row(
                    f"The same among {large:,}, with it",
                    f"{large_ms:.3g} ms",
                    "",
                    "flat",
                    large_ms < 1.5 * small_ms,
                ),
            )
        command_ms = pinned_command_ms(Settings(home=f"{folder}/run"), folder)
        report(
            under(
                "Replay of a 20-step `@agent` run, in process", pinned_agent_ms(settings, client), 100, "ms"
            ),
            under("Added to a command that imports Backtrail by its replay", command_ms, 100, "ms"),
        )
    server.stop()


if __name__ == "__main__":
    main()

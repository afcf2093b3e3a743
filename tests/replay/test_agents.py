"""Runs of one `@agent` call: replayed by importing the function, or inside the caller's own process."""

import asyncio
import dataclasses
import itertools
import os
import random
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import backtrail
from backtrail.record import context, process
from backtrail.testing import replay_call, replaying

PLANNER = """
    import asyncio, dataclasses, random, backtrail
    from kit import ran

    backtrail.init(tags=["trips"])

    @dataclasses.dataclass
    class Trip:
        city: str

    @backtrail.tool
    def price(trip, luck):
        ran("price")
        return Trip(trip.city.upper())

    @backtrail.agent
    async def plan(trip, /, *extras, days=1):
        print(answer := (price(trip, random.random()), extras, days))
        return answer
"""
CALLS = 'asyncio.run(plan(Trip("oslo"))); asyncio.run(plan(Trip("rome"), "museum", days=3))'
LAST_ANSWER = "(Trip(city='ROME'), ('museum',), 3)\n"


@pytest.mark.parametrize("ending", [f"if __name__ == '__main__': {CALLS}", CALLS])
def test_an_agent_of_a_script_replays_alone_with_or_without_a_main_guard(lab, ending):
    lab.project.write("agent.py", f"{PLANNER}\n    {ending}")
    lab.project.python("agent.py")
    lab.forget_runs_of_tools()
    assert (lab.replay().stdout, lab.tools_run) == (LAST_ANSWER, [])

    lab.export()
    assert lab.replay("--agent", "agent:plan", ref="run.jsonl").stdout == LAST_ANSWER
    lab.change("async def plan(", "async def renamed(")
    assert "--agent" in lab.replay(code=3).stderr


def test_an_agent_of_a_package_replays(lab):
    (lab.project.path / "trips").mkdir()
    lab.project.write("trips/__init__.py", "from trips.planner import *")
    lab.project.write("trips/planner.py", PLANNER)
    lab.project.python("-c", f"from trips import *; {CALLS}")
    assert lab.replay().stdout == LAST_ANSWER


def test_an_agent_of_a_module_that_was_run_with_dash_m_replays(lab):
    (lab.project.path / "trips").mkdir()
    lab.project.write("trips/__init__.py", "DAYS = 3")
    lab.project.write("trips/planner.py", f"\n    from . import DAYS{PLANNER}\n    {CALLS}")
    lab.project.python("-m", "trips.planner")
    assert lab.replay().stdout == LAST_ANSWER


def test_an_agent_that_is_a_method_is_refused_with_the_fix(lab):
    source = """
        import backtrail
        backtrail.init()

        class Bot:
            @backtrail.agent
            def run(self): ...

        Bot().run()
    """
    lab.project.python(lab.project.write("agent.py", source))
    assert "a live Bot object" in lab.replay(code=3).stderr


@dataclasses.dataclass
class Weather:
    city: str
    nonce: str


jitter, nonces = random.Random(0), itertools.count()


@backtrail.tool
def weather(city):
    return Weather(city, str(next(nonces)))


def late_weather(city):
    time.sleep(jitter.random() / 500)
    return weather(city)


@backtrail.agent
def tour(cities):
    with ThreadPoolExecutor(5) as pool:
        return list(pool.map(late_weather, cities))


@backtrail.agent
async def async_tour(cities):
    return await asyncio.gather(*(asyncio.to_thread(late_weather, city) for city in cities))


@pytest.mark.parametrize(("agent", "finish"), [(tour, list), (async_tour, asyncio.run)])
def test_five_parallel_tools_with_random_delays_replay_100_times_of_100(record, settings, agent, finish):
    results = []
    run = record(lambda: results.extend(finish(agent(list("abcde")))))
    for _ in range(100):
        replay = replay_call(run, agent, settings=settings)
        assert (replay.verdict.verdict, replay.result) == ("faithful", results)


def test_a_miss_ends_the_block_and_the_verdict_reads_well(record, settings):
    run = record(lambda: weather("Oslo"))
    with replaying(run, settings=settings) as replay:
        weather("Rome")
        pytest.fail("the miss did not stop the block")
    assert all(
        words in str(replay.verdict) for words in ("diverged", "step 1", "'Oslo'", "'Rome'", "test_agents.py")
    )


def test_nothing_stays_patched_or_blocked_after_a_block_that_raises(record, settings, server):
    def state():
        patched = uuid.UUID.__init__, socket.socket.connect, context.fallback, process.active
        return *patched, random.getstate(), dict(os.environ), context.scope_var.get()

    def connect():
        socket.create_connection(("127.0.0.1", server.server_port)).close()

    run, before = record(lambda: None), state()
    with (
        pytest.raises(ConnectionRefusedError, match="Backtrail"),
        replaying(run, settings=settings) as replay,
    ):
        connect()
    assert (replay.verdict.verdict, state()) == ("diverged", before)
    connect()

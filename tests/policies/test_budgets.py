import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import backtrail
from backtrail import Budget, BudgetExceeded, Retry
from tests.support.model_server import Say

SPENDER = """
    import os, backtrail, httpx2
    {setup}

    @backtrail.agent({option})
    def chat():
        for turn in range(10):
            try:
                body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": str(turn)}}]}}
                httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
            except Exception:
                pass

    try:
        chat()
    except backtrail.BudgetExceeded as error:
        print(error)
"""


@backtrail.tool
def lookup(key):
    return {"cost_usd": 0.4}


@backtrail.llm
def ask(prompt):
    return {"content": "ok", "usage": {"prompt_tokens": 30, "completion_tokens": 10}}


@backtrail.tool(retry=Retry(10, backoff_s=0), fallback=str)
def flaky(key):
    raise TimeoutError


@pytest.mark.parametrize(
    ("limit", "call", "used", "made"),
    [
        ({"steps": 3}, lookup, 3, 3),
        ({"tokens": 100}, ask, 120, 3),
        ({"cost_usd": 1}, lookup, 1.2, 3),
        ({"retries": 2}, flaky, 2, 0),
    ],
)
def test_a_budget_stops_the_agent_before_the_next_call(recording, limit, call, used, made):
    results = []

    @backtrail.agent(budget=Budget(**limit))
    def work():
        for key in range(10):
            with suppress(Exception):
                results.append(call(key))

    with recording() as recorded, pytest.raises(BudgetExceeded) as raised:
        work()
    [(resource, amount)] = limit.items()
    assert (len(results), raised.value.resource) == (made, resource)
    [note] = recorded.notes("budget")
    assert note.attrs == {"resource": resource, "limit": amount, "used": used, "stopped": True}


def test_a_model_that_reports_no_usage_is_counted_by_size_but_not_by_its_images(recording):
    silent, made = backtrail.llm(lambda prompt, image: "ok"), []

    @backtrail.agent(budget=Budget(tokens=1200))
    def work():
        for _ in range(10):
            made.append(silent("word " * 400, image="QUJD" * 100_000))

    with recording(), pytest.raises(BudgetExceeded, match="tokens"):
        work()
    assert len(made) == 3


def test_a_model_with_no_price_is_not_free(recording):
    def work():
        return [ask(key) for key in range(3)]

    with recording(), pytest.raises(BudgetExceeded, match="no known price"):
        backtrail.agent(work, budget=Budget(cost_usd=1))()
    with recording():
        assert len(backtrail.agent(work, budget=Budget(cost_usd=1, tokens=1000))()) == 3


def test_a_time_budget_stops_parallel_tasks(recording):
    @backtrail.agent(budget=Budget(time_s=0.001))
    async def work():
        time.sleep(0.01)
        async with asyncio.TaskGroup() as group:
            for key in range(3):
                group.create_task(asyncio.to_thread(lookup, key))

    with recording(), pytest.raises(BudgetExceeded, match="time_s"):
        asyncio.run(work())


def test_a_budget_that_only_records_notes_its_breach_once(recording):
    work = backtrail.agent(lambda: [lookup(key) for key in range(5)], budget=Budget(steps=2, stop=False))
    with recording() as recorded:
        assert len(work()) == 5
    assert [note.attrs for note in recorded.notes("budget")] == [
        {"resource": "steps", "limit": 2, "used": 3, "stopped": False}
    ]


def test_each_call_has_its_own_budget_and_an_outer_one_covers_inner_agents(recording):
    inner = backtrail.agent(lambda: [lookup(key) for key in range(5)], budget=Budget(steps=2))
    caught = []

    @backtrail.agent(budget=Budget(steps=5))
    def outer():
        for _ in range(9):
            try:
                inner()
            except BudgetExceeded as error:
                caught.append(error.limit)

    with recording(), pytest.raises(BudgetExceeded, match="the limit is 5"):
        outer()
    assert caught == [2, 2]


def test_threads_cannot_overspend_a_step_budget(recording):
    from backtrail.capture.threads import carrying_scope

    @backtrail.agent(budget=Budget(steps=20))
    def work():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(carrying_scope(lookup), range(100)))

    with recording() as recorded, pytest.raises(BudgetExceeded):
        work()
    assert sum(step.status == "ok" for step in recorded.run.steps) == 20


def test_a_budget_counts_http_calls_with_nothing_recorded(project, server):
    server.answer = lambda request: Say("ok", usage=(100_000, 0))
    project.write("agent.py", SPENDER.format(setup="", option="budget=backtrail.Budget(cost_usd=0.6)"))
    assert "cost_usd is at 0.75" in project.python("agent.py").stdout
    assert len(server.requests) == 3
    assert not project.home.exists()


def test_a_default_budget_stops_a_run_that_then_replays(project, server):
    source = SPENDER.format(setup="backtrail.init(budget=backtrail.Budget(tokens=50))", option="")
    said = project.record(source).stdout
    assert said == "the budget is spent: tokens is at 50, and the limit is 50\n"
    assert project.cli("replay", "last").stdout == said
    assert len(server.requests) == 2


def test_a_model_call_with_policies_around_http_is_counted_once(project, server):
    source = """
        import os, backtrail, httpx2

        @backtrail.llm(retry=backtrail.Retry())
        def ask(prompt):
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}
            return httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).json()

        backtrail.agent(lambda: [ask(text) for text in "abc"], budget=backtrail.Budget(tokens=75, steps=3))()
    """
    project.record(source)
    assert (project.load().input_tokens, len(server.requests)) == (60, 3)

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from email.utils import formatdate

import httpx2
import pytest

import backtrail
from backtrail import BacktrailError, Breaker, CircuitOpen, Retry, StepTimeout

QUICK = Retry(3, backoff_s=0.001)


def http_error(status, **headers):
    response = httpx2.Response(status, headers={k.replace("_", "-"): v for k, v in headers.items()})
    return httpx2.HTTPStatusError("refused", request=None, response=response)


def scripted(*outcomes):
    """A function that returns or raises each of `outcomes` in turn."""
    remaining = list(outcomes)

    def route(place="A"):
        if isinstance(outcome := remaining.pop(0), Exception):
            raise outcome
        return outcome

    return route


def test_retries_are_attempts_of_one_step_and_say_why(step, recording):
    route = step(scripted(TimeoutError(), http_error(503), "found"), retry=Retry(backoff_s=0.002, jitter=0))
    with recording() as recorded:
        assert route() == "found"
    [only] = recorded.run.steps
    assert [attempt.status for attempt in only.attempts] == ["timeout", "error", "ok"]
    assert [(note.attrs, note.metrics) for note in only.notes] == [
        ({"attempt": 1, "reason": "timeout"}, {"backoff_ms": 2}),
        ({"attempt": 2, "reason": "HTTP 503"}, {"backoff_ms": 4}),
    ]


def test_policies_work_with_nothing_recorded(step):
    route = step(
        scripted(*[TimeoutError()] * 3), timeout=60, retry=QUICK, breaker=Breaker(3), fallback=lambda: "guess"
    )
    assert [route(), route()] == ["guess", "guess"]


@pytest.mark.parametrize("error", [ValueError("bad"), http_error(400), http_error(404), ConnectionError()])
def test_only_transient_errors_are_retried_by_default(step, error):
    with pytest.raises(type(error)) as raised:
        step(scripted(error, "found"), retry=QUICK)()
    assert raised.value is error
    assert step(scripted(error, "found"), retry=Retry(on=type(error), backoff_s=0))() == "found"


def test_backoff_doubles_to_its_cap_and_leaves_the_programs_random_numbers_alone():
    state, retry = random.getstate(), Retry(5000, backoff_s=1, max_backoff_s=8)
    for attempt, full in [(1, 1), (2, 2), (3, 4), (4, 8), (4000, 8)]:
        waits = {retry.wait_s(attempt, TimeoutError()) for _ in range(50)}
        assert len(waits) > 1
        assert all(full / 2 <= wait <= full for wait in waits)
    assert retry.wait_s(5000, TimeoutError()) is None
    assert random.getstate() == state


def test_retry_after_is_honoured_as_seconds_or_a_date_within_a_bound(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)

    def wait_s(header):
        return Retry(jitter=0).wait_s(1, http_error(429, retry_after=header))

    assert wait_s("20") == 20
    assert wait_s(formatdate(1e9 + 40, usegmt=True)) == 40
    assert wait_s("soon") == wait_s("-3") == wait_s("nan") == 0.5
    assert wait_s("3600") is None


def test_a_fallback_marks_its_step_as_estimated_and_the_run_as_degraded(step, recording):
    route = step(scripted(KeyError("x")), fallback=lambda place: f"about {place}")
    with recording() as recorded:
        assert route("B") == "about B"
    [only] = recorded.run.steps
    assert (recorded.run.status, only.estimated, only.output) == ("degraded", True, "about B")
    assert only.notes[0].attrs == {"reason": "KeyError", "fallback": "<lambda>"}


def test_strict_mode_fails_instead_of_falling_back(step, recording, monkeypatch):
    monkeypatch.setenv("BACKTRAIL_STRICT", "1")
    with recording() as recorded, pytest.raises(KeyError):
        step(scripted(KeyError("x")), fallback=lambda: "guess")()
    assert [(note.type, note.attrs["reason"]) for note in recorded.notes("degrade")] == [
        ("degrade.refused", "strict")
    ]


def test_when_the_fallback_fails_too_the_step_raises_its_own_error(step):
    with pytest.raises(KeyError) as raised:
        step(scripted(KeyError("x")), fallback=lambda: 1 / 0)()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_breaker_opens_turns_calls_away_probes_and_closes(step, recording, monkeypatch):
    skipped_s, monotonic = [0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + skipped_s[0])
    breaker = Breaker(2, open_s=1000)
    route = step(scripted(*[http_error(500)] * 3, "found"), breaker=breaker, retry=QUICK)
    states = []
    with recording() as recorded:
        for skipped_s[0] in (0, 0, 1001, 1001, 2002):
            with suppress(httpx2.HTTPStatusError, CircuitOpen):
                route()
            states.append(breaker.state)
    assert states == ["open", "open", "open", "open", "closed"]
    assert [[note.type for note in step.notes] for step in recorded.run.steps] == [
        ["retry.scheduled", "circuit.open"],
        ["circuit.rejected"],
        ["circuit.half_open", "circuit.open"],
        ["circuit.rejected"],
        ["circuit.half_open", "circuit.closed"],
    ]
    opened = recorded.notes("circuit.open")[0]
    assert opened.attrs == {"name": "route", "reason": "HTTP 500", "failures": 2}
    assert opened.metrics == {"open_ms": 1_000_000}


def test_a_half_open_circuit_lets_one_of_many_threads_through():
    entered, turned_away = [], threading.Semaphore(0)

    @backtrail.tool(breaker=Breaker(1, open_s=0.001))
    def route(fail):
        if fail:
            raise OSError
        entered.append(1)
        for _ in range(15):
            assert turned_away.acquire(timeout=30)

    def call():
        try:
            route(False)
        except CircuitOpen:
            turned_away.release()

    with suppress(OSError):
        route(True)
    time.sleep(0.01)
    with ThreadPoolExecutor(16) as pool:
        [future.result() for future in [pool.submit(call) for _ in range(16)]]
    assert entered == [1]


async def test_a_cancelled_probe_frees_the_circuit_for_the_next_one():
    @backtrail.tool(breaker=Breaker(1, open_s=0.001))
    async def route(wait_s):
        await asyncio.sleep(wait_s)
        return "found"

    with suppress(TypeError):
        await route("not a number")
    await asyncio.sleep(0.01)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(route(60), 0.01)
    assert await route(0) == "found"


@pytest.mark.parametrize(("idempotent", "attempts"), [(False, 1), (True, 3)])
def test_no_attempt_starts_beside_a_timed_out_thread_unless_that_is_declared_safe(
    recording, idempotent, attempts
):
    release = threading.Event()
    pay = backtrail.tool(release.wait, timeout=0.02, retry=QUICK, idempotent=idempotent)
    with recording() as recorded, pytest.raises(StepTimeout) as raised:
        pay()
    assert not raised.value.has_stopped()
    release.set()
    assert raised.value.has_stopped(30)
    assert [attempt.status for attempt in recorded.run.steps[0].attempts] == ["timeout"] * attempts
    assert bool(recorded.notes("retry.skipped")) is not idempotent


def test_a_timed_out_thread_that_ends_soon_is_followed_by_a_retry(monkeypatch):
    log, waited_for, has_stopped = [], threading.Event(), StepTimeout.has_stopped

    def ends_meanwhile(error, within_s):
        assert within_s > 0
        waited_for.set()
        return has_stopped(error, 120)

    @backtrail.tool(timeout=0.01, retry=Retry(1000, backoff_s=0))
    def pay():
        log.append("start")
        waited_for.wait()
        log.append("end")

    monkeypatch.setattr(StepTimeout, "has_stopped", ends_meanwhile)
    pay()
    assert log[:4] == ["start", "end", "start", "end"]


def test_a_function_with_a_timeout_sees_its_callers_context():
    user = ContextVar("user")
    user.set("Mei")
    assert backtrail.tool(lambda: user.get(), timeout=60)() == "Mei"


async def test_a_coroutine_that_times_out_is_cancelled_and_its_own_timeouts_pass_through():
    cancelled = []

    @backtrail.tool(timeout=0.01, retry=QUICK)
    async def route():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.append(True)

    @backtrail.tool(timeout=60)
    async def own():
        raise TimeoutError("mine")

    with pytest.raises(StepTimeout, match=r"route took longer than 0\.01 s"):
        await route()
    assert len(cancelled) == 3
    with pytest.raises(TimeoutError, match="mine"):
        await own()


def test_a_plain_function_that_returns_a_coroutine_is_refused_its_policies():
    route = backtrail.tool(lambda: asyncio.sleep(0), name="route", timeout=60, retry=QUICK, fallback=str)
    with pytest.raises(BacktrailError, match=r"route returns a coroutine.*async def"):
        route()


def test_a_step_cancelled_while_it_waits_to_retry_is_recorded_as_cancelled(recording):
    @backtrail.tool(retry=Retry(backoff_s=60), fallback=lambda: "guess")
    async def route():
        raise TimeoutError

    with recording() as recorded, pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(route(), 0.05))
    assert [attempt.status for attempt in recorded.run.steps[0].attempts] == ["timeout", "cancelled"]


def test_a_hung_tool_does_not_hang_the_programs_exit(project):
    source = "import backtrail, time; print(backtrail.tool(time.sleep, timeout=0.01, fallback=str)(3600))"
    assert project.python("-c", source).stdout == "3600\n"


def test_a_decorator_loads_no_event_loop_and_no_policy(project):
    source = "import backtrail, sys; backtrail.tool(len); print(*sys.modules)"
    assert not {"asyncio", "backtrail.policies"} & set(project.python("-c", source).stdout.split())


def generator():
    yield


async def coroutine(): ...


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: backtrail.tool("map.route"), r'tool\(name="map.route"\)'),
        (
            lambda: backtrail.tool(retries=3),
            "no option 'retries'. Its options are: name, live, timeout, retry",
        ),
        (lambda: backtrail.tool(len, retry=3), r"backtrail.Retry\(attempts=3\)"),
        (lambda: backtrail.tool(len, breaker=Breaker), r"backtrail.Breaker\(failures=5\)"),
        (lambda: backtrail.tool(len, timeout="2s"), "a number of seconds, above 0, not '2s'"),
        (lambda: backtrail.tool(len, timeout=0), "above 0"),
        (lambda: backtrail.tool(len, fallback="unknown"), "a function that takes the same arguments"),
        (lambda: backtrail.tool(len, fallback=coroutine), "a plain function"),
        (lambda: backtrail.llm(generator, timeout=1), "is a generator"),
        (lambda: backtrail.tool(classmethod(len)), "below @classmethod"),
        (lambda: Retry(attempts=0), "a whole number, 1 or more"),
        (lambda: Retry(on=[429]), "an exception class"),
        (lambda: Breaker(open_s=-1), "above 0"),
        (lambda: backtrail.Budget(cost_usd="$1"), "US dollars"),
    ],
)
def test_misuse_is_refused_at_once_with_the_valid_form(misuse, message):
    with pytest.raises(BacktrailError, match=message):
        misuse()

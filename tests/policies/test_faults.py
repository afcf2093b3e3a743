import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
from scipy.stats import chisquare

import backtrail
from backtrail import BacktrailError, Retry, StepTimeout
from backtrail.capture.threads import carrying_scope
from backtrail.policies.faults import Fault, FaultDirector, parse_faults
from backtrail.policies.injection import spoil
from tests.support.model_server import Say


def faults(*specs, seed=7):
    return FaultDirector(parse_faults(specs), seed)


@pytest.mark.parametrize(
    "spec", ["map.route:timeout=0.5,429=0.2@2s", " map.route： Timeout = 50%， 429=.2@2000ms,"]
)
def test_a_spec_is_read_as_people_type_it(spec):
    assert parse_faults([spec]) == [Fault("map.route", "timeout", 0.5), Fault("map.route", "429", 0.2, 2)]


@pytest.mark.parametrize(
    "spec", ["timeout=1", "a:", "a:timeout", "a:boom=1", "a:200=1", "a:cut=2", "a:cut=-1"]
)
def test_a_bad_spec_names_the_valid_forms(spec):
    with pytest.raises(BacktrailError, match="KIND is timeout, 429, 5xx, slow, empty, cut, malformed"):
        parse_faults([spec])


def test_rates_that_cannot_all_hold_are_refused():
    with pytest.raises(BacktrailError, match=r"add up to 1\.2"):
        parse_faults(["a:cut=0.6", "a:slow=0.6"])


def test_over_ten_thousand_calls_the_rates_are_as_stated(recording):
    route = backtrail.tool(lambda place: "far", name="map.route")
    with recording(faults("map.*:timeout=0.05,429=0.02,empty=0.3")) as recorded:
        for number in range(10_000):
            with suppress(Exception):
                route(number % 100)
    seen = Counter(step.attempts[0].injected for step in recorded.run.steps)
    observed = [seen[kind] for kind in ("timeout", "429", "empty", None)]
    assert chisquare(observed, [500, 200, 3000, 6300]).pvalue > 0.01


def test_one_seed_gives_the_same_faults_under_any_scheduling_and_another_seed_does_not(recording):
    shuffler = random.Random(0)

    @backtrail.tool(retry=Retry(backoff_s=0.001), fallback=lambda place, client: None)
    def route(place, client):
        time.sleep(shuffler.random() / 1000)

    def faults_met(seed):
        with recording(faults("route:5xx=0.5", seed=seed)) as recorded, ThreadPoolExecutor(6) as pool:
            list(pool.map(carrying_scope(route), shuffler.sample(range(12), 12), [object()] * 12))
        return {step.input["place"]: [a.injected for a in step.attempts] for step in recorded.run.steps}

    first = faults_met(7)
    assert all(faults_met(7) == first for _ in range(19))
    assert faults_met(8) != first


def test_slowness_meets_the_steps_own_timeout(step, recording):
    with recording(faults("route:slow=1@1000s")) as recorded, pytest.raises(StepTimeout):
        step(lambda: "far", name="route", timeout=0.01)()
    [attempt] = recorded.run.steps[0].attempts
    assert (attempt.status, attempt.injected) == ("timeout", "slow")


def test_an_injected_retry_after_is_honoured(recording):
    with recording(faults("route:429=1@30ms")) as recorded:
        backtrail.tool(lambda: "far", name="route", retry=Retry(2, backoff_s=0), fallback=str)()
    assert recorded.notes("retry")[0].metrics == {"backoff_ms": 30}


@dataclass(frozen=True)
class Envelope:
    content: str
    id: str


@pytest.mark.parametrize(
    ("kind", "value", "spoiled"),
    [
        ("empty", "台北", ""),
        ("empty", {"a": 1}, {}),
        ("empty", 42, None),
        ("cut", [1, 2, 3, 4], [1, 2]),
        ("cut", {"a": 1, "b": 2}, {"a": 1}),
        ("cut", Envelope("abcd", "id"), Envelope("ab", "id")),
        ("malformed", {"a": 1}, "{'a'<html>��"),
    ],
)
def test_results_are_spoiled(kind, value, spoiled):
    assert spoil(kind, value) == spoiled


def test_an_sdk_raises_its_own_errors_and_reads_spoiled_replies(project, server):
    server.answer = lambda request: Say("abcdefgh")
    kinds = ("timeout", "429", "5xx", "empty", "cut", "malformed")
    source = f"""
        import openai
        client = openai.OpenAI(max_retries=0, timeout=30)
        for model in {kinds}:
            try:
                chunks = client.chat.completions.create(model=model, messages=[], stream=True)
                print(repr("".join(c.choices[0].delta.content or "" for c in chunks if c.choices)))
            except openai.APIError as error:
                print(type(error).__name__)
    """
    said = project.record(source, *(f"--fault={kind}:{kind}=1@0s" for kind in kinds)).stdout
    assert said.split() == [
        "APITimeoutError",
        "RateLimitError",
        "InternalServerError",
        "''",
        "'abcd'",
        "'abcd<html>��'",
    ]
    run = project.load()
    assert tuple(step.attempts[0].injected for step in run.steps) == kinds
    assert (run.attrs["seed_source"], len(server.requests)) == ("drawn", 3)


def test_a_target_that_never_matched_is_reported(project):
    said = project.record("import backtrail; backtrail.tool(abs)(1)", "--fault", "abz:cut=1").stderr
    assert "abz never matched a call. This run's targets are: abs." in " ".join(said.split())

"""The figures, against calculations that share no code with them."""

import random

import numpy as np
import pytest
from scipy import optimize, stats

from backtrail.evals.comparison import Pair, compare, tail_chances
from backtrail.evals.figures import summarize
from backtrail.evals.model import CaseResult, Heading, Trial


def evaluation_of(rows):
    heading = Heading(
        id="e", name="e", agent="a", source="s", started_at=0, cases=len(rows), repeat=len(rows[0])
    )
    cases = [
        CaseResult(
            id=str(position),
            identity=str(position),
            position=position,
            trials=[
                Trial(run="r", number=n, passed=ok, failure=None if ok else "crash")
                for n, ok in enumerate(row)
            ],
        )
        for position, row in enumerate(rows)
    ]
    return summarize(heading, cases)


def simulated(generator, rates, repeat):
    return evaluation_of([[generator.random() < rate for _ in range(repeat)] for rate in rates])


@pytest.mark.parametrize(("passes", "cases"), [(0, 5), (1, 1), (7, 10), (90, 100), (30, 30)])
@pytest.mark.parametrize("repeat", [1, 8])
def test_repeats_that_always_agree_give_the_interval_of_one_trial_each(passes, cases, repeat):
    found = evaluation_of([[index < passes] * repeat for index in range(cases)])
    wanted = stats.binomtest(passes, cases).proportion_ci(method="wilson")
    assert (found.interval.low, found.interval.high) == pytest.approx(wanted, abs=1e-9)
    assert found.pass_k == found.pass_rate == pytest.approx(passes / cases)


def test_pass_k_and_the_clustered_interval():
    generator = np.random.default_rng(1)
    grid = generator.random((60, 5)) < generator.beta(2, 1, (60, 1))
    found = evaluation_of(grid.tolist())

    rate, error = grid.mean(), stats.sem(grid.mean(axis=1))

    def score(truth):
        return (rate - truth) / (error * np.sqrt(truth * (1 - truth) / (rate * (1 - rate))))

    z = stats.norm.ppf(0.975)
    assert found.interval.low == pytest.approx(optimize.brentq(lambda p: score(p) - z, 0.01, rate))
    assert found.interval.high == pytest.approx(optimize.brentq(lambda p: score(p) + z, rate, 0.99))
    assert found.pass_k == pytest.approx(grid.all(axis=1).mean())
    assert len(found.flaky) == (grid.any(axis=1) & ~grid.all(axis=1)).sum()


def test_the_interval_covers_the_true_rate_when_cases_differ():
    generator = random.Random(2)
    found = [
        simulated(generator, [generator.betavariate(0.8, 0.2) for _ in range(30)], 5) for _ in range(600)
    ]
    assert sum(one.interval.low <= 0.8 <= one.interval.high for one in found) / 600 > 0.93


@pytest.mark.parametrize(("worse", "better", "tolerance"), [(9, 2, 1e-12), (0, 0, 1e-12), (330, 290, 1e-3)])
def test_single_trials_give_the_exact_sign_test(worse, better, tolerance):
    pairs = [Pair(1, 1, 0, 1)] * worse + [Pair(0, 1, 1, 1)] * better + [Pair(1, 1, 1, 1)] * 40
    assert tail_chances(pairs)[0] == pytest.approx(
        stats.binom.cdf(better, worse + better, 0.5), abs=tolerance
    )


def test_one_case_gives_fishers_test():
    wanted = [stats.fisher_exact([[3, 7], [17, 3]], alternative=side).pvalue for side in ("less", "greater")]
    assert tail_chances([Pair(17, 20, 3, 10)]) == pytest.approx(wanted)


def share_called_regression(before, after, repeat):
    generator = random.Random(3)
    found = (
        compare(simulated(generator, before, repeat), simulated(generator, after, repeat))
        for _ in range(1000)
    )
    return sum(one.verdict == "regression" for one in found) / 1000


@pytest.mark.parametrize(
    ("rates", "repeat"), [([0.9] * 100, 1), ([0.5] * 100, 1), ([1, 1, 0.9, 0.5, 0] * 4, 5), ([0.6] * 3, 20)]
)
def test_an_agent_is_seldom_a_regression_from_itself(rates, repeat):
    assert share_called_regression(rates, rates, repeat) <= 0.05


def test_a_fall_from_90_to_70_percent_on_100_cases_is_caught():
    assert share_called_regression([0.9] * 100, [0.7] * 100, 1) >= 0.9

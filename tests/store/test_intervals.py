"""Each interval against SciPy's, or against a published example."""

from collections import Counter

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from backtrail.analysis import intervals
from backtrail.analysis.intervals import Sample


@given(st.lists(st.integers(0, 20), min_size=1), st.sampled_from([0, 50, 95, 99, 100]))
def test_percentiles(values, percent):
    expected = pytest.approx(numpy.percentile(values, percent))

    assert intervals.percentile(values, percent) == expected
    assert intervals.counted_percentile(Counter(values), percent) == expected


def test_nothing_has_no_percentile_and_an_unbounded_mean():
    assert intervals.percentile([], 50) is intervals.counted_percentile({}, 50) is None
    assert intervals.mean_difference(Sample.of([3]), Sample.of([1, 2])) == (-float("inf"), float("inf"))


@pytest.mark.parametrize(("successes", "trials"), [(0, 7), (8, 10), (7, 7), (950, 1000)])
def test_wilson(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(0.9, method="wilson")

    assert intervals.wilson(successes, trials, 0.9) == pytest.approx(tuple(expected))


def test_rate_difference_gives_newcombes_example():
    assert intervals.rate_difference(56, 70, 48, 80) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("freedom", [1, 1.5, 2, 9, 300, 10**6])
@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.99])
def test_t_quantile(confidence, freedom):
    expected = stats.t.ppf((1 + confidence) / 2, freedom)

    assert intervals.t_quantile(confidence, freedom) == pytest.approx(expected, rel=1e-3)


def test_means():
    a, b = [3.1, 4.7, 2.2, 9.0, 5.5], [1.0, 1.4, 0.9]

    welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert intervals.mean_difference(Sample.of(a), Sample.of(b)) == pytest.approx(tuple(welch), rel=1e-4)

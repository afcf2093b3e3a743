"""Percentiles and confidence intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    low: float
    high: float


def percentile(values: Iterable[float], percent: float) -> float | None:
    """The `percent` (0 to 100) percentile, interpolated between ranks. `None` if there are no values."""
    if not (ordered := sorted(values)):
        return None
    rank = (len(ordered) - 1) * percent / 100
    below, above = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return below + (above - below) * (rank % 1)


def counted_percentile(counts: Mapping[float, float], percent: float) -> float | None:
    """`percentile`, for values that are given with how often each occurs."""
    rank = (sum(counts.values()) - 1) * percent / 100
    seen, below = 0.0, None
    for value in sorted(counts):
        seen += counts[value]
        if below is None and seen > math.floor(rank):
            below = value
        if below is not None and seen > math.ceil(rank):
            return below + (value - below) * (rank % 1)
    return None


def wilson(successes: float, trials: float, confidence: float = 0.95) -> Interval:
    """The Wilson score interval of a rate. The counts may be fractional, as for an effective sample."""
    if trials <= 0:
        return Interval(0.0, 1.0)
    rate, z = successes / trials, _normal_quantile(confidence)
    pull = z * z / trials
    centre = (rate + pull / 2) / (1 + pull)
    margin = z * math.sqrt((rate * (1 - rate) + pull / 4) / trials) / (1 + pull)
    return Interval(centre - margin if successes > 0 else 0.0, centre + margin if successes < trials else 1.0)


def rate_difference(
    successes_a: float, trials_a: float, successes_b: float, trials_b: float, confidence: float = 0.95
) -> Interval:
    """Newcombe's interval for rate A minus rate B, of independent samples."""
    if trials_a <= 0 or trials_b <= 0:
        return Interval(-1.0, 1.0)
    rate_a, rate_b = successes_a / trials_a, successes_b / trials_b
    a, b = wilson(successes_a, trials_a, confidence), wilson(successes_b, trials_b, confidence)
    return Interval(
        rate_a - rate_b - math.hypot(rate_a - a.low, b.high - rate_b),
        rate_a - rate_b + math.hypot(a.high - rate_a, rate_b - b.low),
    )


class Sample(NamedTuple):
    """What an interval needs to know of some values."""

    size: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Sample":
        mean = math.fsum(values) / max(len(values), 1)
        return cls(len(values), mean, math.fsum((x - mean) ** 2 for x in values) / max(len(values) - 1, 1))


def mean_difference(a: Sample, b: Sample, confidence: float = 0.95) -> Interval:
    """Welch's interval for mean A minus mean B, of independent samples."""
    if a.size < 2 or b.size < 2:
        return Interval(-math.inf, math.inf)
    error_a, error_b, difference = a.variance / a.size, b.variance / b.size, a.mean - b.mean
    if not (error := error_a + error_b):
        return Interval(difference, difference)
    freedom = 1 / ((error_a / error) ** 2 / (a.size - 1) + (error_b / error) ** 2 / (b.size - 1))
    margin = t_quantile(confidence, freedom) * math.sqrt(error)
    return Interval(difference - margin, difference + margin)


def t_quantile(confidence: float, freedom: float) -> float:
    """The two-sided critical value of Student's t, for at least one degree of freedom."""
    # With t = sqrt(freedom) * tan(angle), the density is scale * cos(angle) ** (freedom - 1). Its integral
    # is concave, so Newton's method climbs to the answer from zero without overshooting.
    scale = 2 * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    angle = covered = 0.0
    while confidence - covered > 1e-10:
        step = (confidence - covered) / (scale * math.cos(angle) ** (freedom - 1)) / 16
        heights = [math.cos(angle + step * index) ** (freedom - 1) for index in range(17)]
        simpson = heights[0] + 4 * sum(heights[1::2]) + 2 * sum(heights[2:-1:2]) + heights[-1]
        angle, covered = angle + 16 * step, covered + scale * simpson * step / 3
    return math.sqrt(freedom) * math.tan(angle)


def _normal_quantile(confidence: float) -> float:
    from statistics import NormalDist

    return NormalDist().inv_cdf((1 + confidence) / 2)

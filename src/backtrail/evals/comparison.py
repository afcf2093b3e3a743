"""Whether an agent got worse than its baseline, beyond noise.

If nothing changed, it is chance which of a case's passes fell to which of the two evaluations. So each
case's count is hypergeometric, and their sum is compared with the sum that was seen: the exact form of the
Cochran-Mantel-Haenszel test. With one trial a side it is McNemar's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from backtrail.evals.model import CaseChange, Comparison, Evaluation

SIGNIFICANCE = 0.05
_EXACT_UP_TO_VARIANCE = 100
"""Beyond this the normal curve is as good, and the exact sum would take time by the square of the cases."""


class Pair(NamedTuple):
    """One case, in both evaluations."""

    passes_before: int
    trials_before: int
    passes: int
    trials: int


def compare(baseline: Evaluation, evaluation: Evaluation) -> Comparison | None:
    """`None` if the two have no case in common."""
    earlier = {case.identity: case for case in baseline.results if case.trials}
    shared = [(earlier[case.identity], case) for case in evaluation.results if case.identity in earlier]
    if not shared:
        return None
    pairs = [Pair(old.passes, len(old.trials), new.passes, len(new.trials)) for old, new in shared]
    changes = [
        CaseChange(new.id, old.passes / len(old.trials), new.passes / len(new.trials)) for old, new in shared
    ]
    changes.sort(key=lambda change: -abs(change.after - change.before))
    as_few, as_many = tail_chances(pairs)
    return Comparison(
        baseline=baseline.name,
        verdict="regression"
        if as_few < SIGNIFICANCE
        else "improvement"
        if as_many < SIGNIFICANCE
        else "noise",
        cases=len(shared),
        before=math.fsum(change.before for change in changes) / len(changes),
        after=math.fsum(change.after for change in changes) / len(changes),
        p_value=min(as_few, as_many, 1.0),
        worse=[change for change in changes if change.after < change.before],
        better=[change for change in changes if change.after > change.before],
    )


def tail_chances(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The chances that an unchanged agent passes this few trials, and this many."""
    lowest, spreads = 0, []
    for pair in pairs:
        least, chances = _hypergeometric(pair)
        lowest += least
        if len(chances) > 1:
            spreads.append(chances)
    seen = sum(pair.passes for pair in pairs) - lowest
    means = [math.fsum(count * chance for count, chance in enumerate(chances)) for chances in spreads]
    variance = math.fsum(
        chance * (count - mean) ** 2
        for chances, mean in zip(spreads, means, strict=True)
        for count, chance in enumerate(chances)
    )
    if variance > _EXACT_UP_TO_VARIANCE:
        excess, scale = seen - math.fsum(means), math.sqrt(2 * variance)
        return math.erfc(-(excess + 0.5) / scale) / 2, math.erfc((excess - 0.5) / scale) / 2
    sums = [1.0]
    for chances in spreads:
        sums = _convolved(sums, chances)
    return math.fsum(sums[: seen + 1]), math.fsum(sums[seen:])


def _hypergeometric(pair: Pair) -> tuple[int, list[float]]:
    """The fewest of a case's passes that can fall to the new evaluation, and the chances from there up."""
    passes = pair.passes + pair.passes_before
    counts = range(max(0, passes - pair.trials_before), min(passes, pair.trials) + 1)
    ways = math.comb(pair.trials + pair.trials_before, passes)
    return counts[0], [
        math.comb(pair.trials, count) * math.comb(pair.trials_before, passes - count) / ways
        for count in counts
    ]


def _convolved(first: list[float], second: list[float]) -> list[float]:
    sums = [0.0] * (len(first) + len(second) - 1)
    for shift, weight in enumerate(second):
        for index, chance in enumerate(first, shift):
            sums[index] += chance * weight
    return sums

"""Where a bisect samples next, and what its samples show. Pure, so that it can be simulated.

A fork at a turn asks the model afresh from that turn on. If one turn lost the run, forks up to and at that
turn pass at a high rate, and later ones, which inherit it, at a low rate. Neither rate is known, so both are
summed over a grid. Two rival explanations keep the search honest: that forks hardly ever pass, and that
the chance ebbs away with no one turn to blame.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import exp, log
from typing import NamedTuple

import msgspec

_RATES = (0.02, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_LEAST_DROP = 0.25
# The run that is bisected did fail, which is likelier the lower the rate after the turn.
_DROPS = [(high, low, (1 - low) ** 3) for high in _RATES for low in _RATES if high - low >= _LEAST_DROP]
_DROPS_WEIGHT = sum(weight for _, _, weight in _DROPS)
_HOPELESS_RATES = _RATES[:4]
_EBBS = ((0.97, 0.1), (0.9, 0.3), (0.8, 0.05), (0.6, 0.05), (0.4, 0.05))
_HOPELESS_PRIOR = _EBB_PRIOR = 0.05
_LEAST_TURNS_TO_EBB = 3
_MOST_STOPPED = 2 / 3
_HINT_WEIGHTS = (4.0, 2.0, 2.0)


class Tally(msgspec.Struct):
    """The forks at one turn."""

    passed: int = 0
    failed: int = 0
    stopped: int = 0

    @property
    def graded(self) -> int:
        return self.passed + self.failed


class _Story(NamedTuple):
    """One explanation of the run's failure."""

    chance: float
    turn: int | None
    """The index of the turn that it blames."""
    first_rate: float
    last_rate: float
    """The pass rate that it expects up to that turn and after it or, with no turn, at the two ends."""


class Belief:
    """The posterior over explanations, given a tally for each turn."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        self._tallies = tallies
        stories = [*_drops(tallies), *_rivals(tallies)]
        peak = max(story.chance for story in stories)
        scale = sum(exp(story.chance - peak) for story in stories)
        self._stories = [story._replace(chance=exp(story.chance - peak) / scale) for story in stories]

    @property
    def chances(self) -> list[float]:
        """For each turn, the probability that it is the one."""
        return [story.chance for story in self._stories[: len(self._tallies)]]

    @property
    def hopeless(self) -> float:
        """The probability that forks hardly ever pass, wherever they start."""
        return sum(s.chance for s in self._stories if s.turn is None and s.first_rate == s.last_rate)

    @property
    def blameless(self) -> float:
        """The probability that no one turn decides the run."""
        return 1 - sum(self.chances)

    def proved_turn(self, confidence: float) -> int | None:
        chances = self.chances
        turn = max(range(len(chances)), key=chances.__getitem__)
        return turn if chances[turn] >= confidence and self._in_doubt(turn) is None else None

    def _in_doubt(self, turn: int) -> int | None:
        """Where more samples are needed before `turn` can be blamed, however likely it is."""
        if not self._tallies[turn].passed:
            return turn
        # Samples that stop may be just those that would have passed.
        after = self._tallies[turn + 1 : turn + 2]
        return turn + 1 if any(t.stopped > _MOST_STOPPED * (t.stopped + t.graded) for t in after) else None

    def next_turn(self, costs: Sequence[float], hints: Sequence[int] = ()) -> int:
        """The turn where a sample is expected to tell most for its cost.

        `hints` are suspected turns, likeliest first. They steer the search, and never count as evidence.
        """
        chances = self.chances
        if max(chances) > 0.9 and (doubted := self._in_doubt(chances.index(max(chances)))) is not None:
            return doubted
        boosts = dict(zip(hints, _HINT_WEIGHTS, strict=False))
        count = len(self._tallies)
        weights = [s.chance * (1 if s.turn is None else boosts.get(s.turn, 1)) for s in self._stories]
        whole = sum(weights)
        stories = [
            s._replace(chance=weight / whole) for s, weight in zip(self._stories, weights, strict=True)
        ]
        # What the stories that blame a turn expect changes by one term from each turn to the next.
        rate = sum(story.chance * story.first_rate for story in stories[:count])
        noise = sum(story.chance * _entropy(story.first_rate) for story in stories[:count])
        worth = []
        for turn, (story, tally) in enumerate(zip(stories, self._tallies, strict=False)):
            rivals = [(rival.chance, _ebbed(rival[2:], turn, count)) for rival in stories[count:]]
            information = _entropy(rate + sum(chance * ebbed for chance, ebbed in rivals))
            information -= noise + sum(chance * _entropy(ebbed) for chance, ebbed in rivals)
            graded_share = (tally.graded + 1) / (tally.graded + tally.stopped + 1)
            worth.append(information * graded_share / costs[turn] ** 0.5)
            rate += story.chance * (story.last_rate - story.first_rate)
            noise += story.chance * (_entropy(story.last_rate) - _entropy(story.first_rate))
        return max(range(count), key=worth.__getitem__)


def _drops(tallies: Sequence[Tally]) -> list[_Story]:
    """A story for each turn, with the logarithm of its chance."""
    passes, failures = (
        list(accumulate(counts)) for counts in zip(*((t.passed, t.failed) for t in tallies), strict=True)
    )
    prior = log((1 - _HOPELESS_PRIOR - _EBB_PRIOR) / len(tallies) / _DROPS_WEIGHT)
    stories: list[_Story] = []
    for turn, (passed, failed) in enumerate(zip(passes, failures, strict=True)):
        if turn and not tallies[turn].graded:
            stories.append(stories[-1]._replace(turn=turn))
            continue
        before = {rate: _fit(rate, passed, failed) for rate in _RATES}
        after = {rate: _fit(rate, passes[-1] - passed, failures[-1] - failed) for rate in _RATES}
        fits = [before[high] + after[low] for high, low, _ in _DROPS]
        peak = max(fits)
        weights = [exp(fit - peak) * drop[2] for fit, drop in zip(fits, _DROPS, strict=True)]
        whole = sum(weights)
        high, low = (
            sum(w * drop[side] for w, drop in zip(weights, _DROPS, strict=True)) / whole for side in (0, 1)
        )
        stories.append(_Story(prior + peak + log(whole), turn, high, low))
    return stories


def _rivals(tallies: Sequence[Tally]) -> list[_Story]:
    shapes = [((rate, rate), _HOPELESS_PRIOR / len(_HOPELESS_RATES)) for rate in _HOPELESS_RATES]
    if len(tallies) >= _LEAST_TURNS_TO_EBB:
        shapes += [(ends, _EBB_PRIOR / len(_EBBS)) for ends in _EBBS]
    sampled = [(turn, tally) for turn, tally in enumerate(tallies) if tally.graded]
    return [
        _Story(
            log(prior)
            + sum(_fit(_ebbed(ends, turn, len(tallies)), t.passed, t.failed) for turn, t in sampled),
            None,
            *ends,
        )
        for ends, prior in shapes
    ]


def _ebbed(ends: tuple[float, float], turn: int, count: int) -> float:
    return ends[0] + (ends[1] - ends[0]) * turn / max(count - 1, 1)


def _fit(rate: float, passed: int, failed: int) -> float:
    return passed * log(rate) + failed * log(1 - rate)


def _entropy(rate: float) -> float:
    return -rate * log(rate) - (1 - rate) * log(1 - rate)

"""Pairs the steps of two runs, allowing for steps that were inserted, left out or run in parallel."""

from bisect import bisect
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from backtrail.analysis.diff.steps import outcome_key, request_key
from backtrail.analysis.diff.words import blocks
from backtrail.model.run import Step

Link = tuple[int, int]
"""The positions of a step in one run and of its partner in the other."""
Keys = tuple[Sequence[Hashable], Sequence[Hashable]]


class Pair(NamedTuple):
    a: Step | None
    b: Step | None
    moved: bool = False
    """The same call stands elsewhere in the order, and running in parallel does not explain that."""


def align(a: Sequence[Step], b: Sequence[Step]) -> list[Pair]:
    """Every step once, in the order of `a`. Close likenesses pair first, and looser ones fill the gaps."""
    requests = [request_key(step) for step in a], [request_key(step) for step in b]
    outcomes = [outcome_key(step) for step in a], [outcome_key(step) for step in b]
    calls = list(zip(requests[0], outcomes[0], strict=True)), list(zip(requests[1], outcomes[1], strict=True))
    links = _Links(len(a), len(b))
    for keys in (calls, requests):
        links.pair_in_order(keys)
    for keys in (calls, requests):
        links.pair_anywhere(keys)
    links.pair_in_order(([(s.kind, s.name) for s in a], [(s.kind, s.name) for s in b]))
    # A call to another model is still the same call. A call to another tool is not.
    links.pair_in_order(([s.kind == "llm" or id(s) for s in a], [s.kind == "llm" or id(s) for s in b]))

    moved = _truly_moved(links, _batches(a), _batches(b))
    partners, paired = dict(links.ordered + links.displaced), links.paired_b
    pairs: list[Pair] = []
    for left, right in links.gaps():
        pairs += [Pair(a[i], b[partners[i]] if i in partners else None, i in moved) for i in left]
        pairs += [Pair(None, b[j]) for j in right if j not in paired]
        if left.stop < len(a):
            pairs.append(Pair(a[left.stop], b[right.stop]))
    return pairs


class _Links:
    def __init__(self, length_a: int, length_b: int) -> None:
        self._end = (length_a, length_b)
        self.ordered: list[Link] = []
        """Links of which no two cross."""
        self.displaced: list[Link] = []
        self.paired_a: set[int] = set()
        self.paired_b: set[int] = set()

    def gaps(self) -> list[tuple[range, range]]:
        """What lies before each ordered link, and after the last."""
        stops = [(-1, -1), *self.ordered, self._end]
        return [(range(i + 1, k), range(j + 1, m)) for (i, j), (k, m) in pairwise(stops)]

    def pair_in_order(self, keys: Keys) -> None:
        for left, right in self.gaps():
            free_a, free_b = (
                [i for i in left if i not in self.paired_a],
                [j for j in right if j not in self.paired_b],
            )
            if not (free_a and free_b):
                continue
            for equal, old, new in blocks([keys[0][i] for i in free_a], [keys[1][j] for j in free_b]):
                for x, y in zip(old, new, strict=False) if equal else ():
                    self._link(self.ordered, free_a[x], free_b[y])
        self.ordered.sort()

    def pair_anywhere(self, keys: Keys) -> None:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for j, key in enumerate(keys[1]):
            if j not in self.paired_b:
                waiting[key].append(j)
        for i, key in enumerate(keys[0]):
            if i not in self.paired_a and waiting.get(key):
                self._link(self.displaced, i, waiting[key].popleft())

    def _link(self, links: list[Link], i: int, j: int) -> None:
        links.append((i, j))
        self.paired_a.add(i)
        self.paired_b.add(j)


def _truly_moved(links: _Links, batches_a: list[int], batches_b: list[int]) -> set[int]:
    """The displaced steps that passed a step which, in neither run, ran beside them."""
    stops_a, stops_b = [i for i, _ in links.ordered], [j for _, j in links.ordered]
    moved = set()
    for i, j in links.displaced:
        gap_a, gap_b = bisect(stops_a, i), bisect(stops_b, j)
        if gap_a == gap_b:
            continue
        # A batch is a stretch of the run, so the two ends of what was passed decide for all of it.
        passed = links.ordered[min(gap_a, gap_b)], links.ordered[max(gap_a, gap_b) - 1]
        if not all(batches_a[i] == batches_a[x] or batches_b[j] == batches_b[y] for x, y in passed):
            moved.add(i)
    return moved


def _batches(steps: Sequence[Step]) -> list[int]:
    """A number for each step, shared by those that overlap in time or that one reply asked for."""
    parents = {step.parent_id for step in steps}
    numbers: list[int] = []
    batch, busy_until, asker = 0, float("-inf"), None
    for step in steps:
        overlaps = step.started_at is not None and step.started_at < busy_until
        batch += not (overlaps or (asker is not None and step.requested_by == asker))
        numbers.append(batch)
        asker = step.requested_by
        # The steps inside another overlap with it, but not therefore with each other.
        if step.ended_at is not None and step.id not in parents:
            busy_until = max(busy_until, step.ended_at)
    return numbers

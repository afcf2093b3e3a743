"""Calls that ran side by side are answered in the order in which they finished, which the program may see."""

import time
from collections.abc import Callable, Iterable
from itertools import pairwise

from backtrail.replay.tape import Take

MAX_WAIT_S = 1.0
"""The call ahead may be another process's, or may not come at all."""
_HEAD_START_S = 0.01
"""For the program to take one result in before it is given the next."""


class FinishingOrder:
    def __init__(self, takes: Iterable[Take]) -> None:
        by_end = sorted(filter(_ends_at_once, takes), key=lambda take: take.ended_at)
        self._ahead = {take.id: ahead for ahead, take in pairwise(by_end) if take.overlaps(ahead)}
        self._finished_at: dict[str, float] = {}

    def turn_of(self, take: Take) -> Callable[[], bool] | None:
        """Says whether `take` may be answered yet. `None` if it follows no other."""
        if (ahead := self._ahead.get(take.id)) is None:
            return None
        gap_s = min(take.ended_at - ahead.ended_at, _HEAD_START_S)
        return lambda: (
            ahead.id in self._finished_at and time.monotonic() >= self._finished_at[ahead.id] + gap_s
        )

    def finish(self, take_id: str) -> None:
        self._finished_at[take_id] = time.monotonic()


def _ends_at_once(take: Take) -> bool:
    """A stream ends when the program has read it, and a cancelled call when the program gives it up."""
    if take.inside or not take.outcomes:
        return False
    end = take.outcomes[-1]
    streamed = "first_token_ms" in end.metrics or "generator" in end.attrs or "incomplete" in end.attrs
    return not streamed and end.attrs.get("error_type") != "CancelledError"

"""Turns a recorded outcome back into what the program gets, and says when it may have it."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NoReturn

import msgspec

from backtrail import values
from backtrail.jsontext import loads
from backtrail.model.events import Event
from backtrail.model.wire import WireResponse
from backtrail.replay.live_values import LiveValues
from backtrail.replay.tape import Take

MAX_WAIT_S = 1.0
"""The call ahead may be another process's, or may not come at all."""
_HEAD_START_S = 0.01
"""For the program to take one result in before it is given the next."""


def was_cancelled(outcome: Event) -> bool:
    """Whether the caller gave the attempt up, as opposed to the attempt raising something itself."""
    return outcome.attrs.get("error_type") == "CancelledError" and outcome.attrs.get("body") != "wire"


def relive(outcome: Event, live: LiveValues, past_the_end: Callable[[], NoReturn]) -> Any:
    """Return or raise as the attempt did. `past_the_end` is called if a generator is read further."""
    if outcome.attrs.get("body") == "wire":
        return _response(outcome, live)
    body = loads(live.put_into(bytes(outcome.body).decode()))
    if "status" not in outcome.attrs or outcome.attrs.get("body") == "value":
        result = values.restore(body)
        return _then(result, past_the_end) if outcome.attrs.get("incomplete") else result
    error = values.restore(body["exception"])

    def fail() -> NoReturn:
        raise error

    return _then(values.restore(body["items"]), fail) if body.get("items") else fail()


def _then(items: list[Any], afterwards: Callable[[], NoReturn]) -> Iterator[Any]:
    yield from items
    afterwards()


def _response(outcome: Event, live: LiveValues) -> WireResponse:
    response = msgspec.json.decode(outcome.body, type=WireResponse)
    if not response.binary:
        response.frames = live.put_into_frames(response.frames)
    if response.status >= 400:
        # The retries that an SDK made are skipped, and must not be made again.
        headers = [header for header in response.headers if header[0].lower() != "x-should-retry"]
        response.headers = [*headers, ("x-should-retry", "false")]
    return response


class FinishingOrder:
    """Calls that ran side by side are answered in the order in which they finished."""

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

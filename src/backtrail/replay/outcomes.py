"""Turns a recorded outcome back into what the program gets."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import msgspec

from backtrail import values
from backtrail.jsontext import loads
from backtrail.model.events import Event
from backtrail.model.wire import WireResponse
from backtrail.replay.live_values import LiveValues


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

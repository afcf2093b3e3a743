"""Puts this execution's ids, and the values behind stand-ins, back into what is served."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from backtrail.jsontext import dumps
from backtrail.model.events import CALL_EVENTS
from backtrail.model.wire import Frame
from backtrail.redact.stand_ins import find_stand_ins, stand_in_spans
from backtrail.redact.streams import Edit, redact_frames
from backtrail.replay.volatile import shape_of

if TYPE_CHECKING:
    from backtrail.model.run import Run

_REQUESTS = frozenset({"content", *(events.start for events in CALL_EVENTS.values())})


class LiveValues:
    def __init__(self, live_of: Mapping[str, str], originals: Mapping[str, str]) -> None:
        """Both grow as the rerun goes: recorded tokens to live ones, and live stand-ins to their values."""
        self._live_of = live_of
        self._originals = originals

    def put_into(self, json_text: str) -> str:
        if not (self._live_of or self._originals):
            return json_text
        fixed, tokens = shape_of(json_text)
        return "".join(
            part for pair in zip(fixed, (*map(self._live, tokens), ""), strict=True) for part in pair
        )

    def put_into_frames(self, frames: list[Frame]) -> list[Frame]:
        # A stand-in lies whole in one frame, but a model streams an id a few characters at a time.
        if len(frames) > 1 and any(recorded != live for recorded, live in self._live_of.items()):
            frames = redact_frames(frames, self._gathering_edits)
        return [Frame(frame.ms, self.put_into(frame.text)) for frame in frames]

    def _live(self, token: str) -> str:
        live = self._live_of.get(token, token)
        return dumps(self._originals[live]).decode()[1:-1] if live in self._originals else live

    def _gathering_edits(self, joined: bytes) -> list[Edit]:
        """Replacing a token with itself moves all of it into the frame where it began."""
        edits, end = [], 0
        for fixed, token in zip(*shape_of(joined.decode()), strict=False):
            start = end + len(fixed.encode())
            end = start + len(token.encode())
            if self._live_of.get(token, token) != token:
                edits.append((start, end, token.encode()))
        return edits


def only_received(run: "Run") -> set[str]:
    """The stand-ins that a rerun is served before it sends them, and so never learns the values of."""
    # An agent's arguments come from the recording only if that agent is what gets called.
    events = [event for event in run.events if event.type != "span.start" or "entry" in run.attrs]
    # Requests are most of a run, and matter only if some result has a stand-in.
    if not any(stand_in_spans(bytes(event.body)) for event in events if event.type not in _REQUESTS):
        return set()
    is_sent_first: dict[str, bool] = {}
    for event in events:
        for found in find_stand_ins(bytes(event.body).decode()):
            is_sent_first.setdefault(found.text, event.type in _REQUESTS)
    return {stand_in for stand_in, is_sent in is_sent_first.items() if not is_sent}


def ask_for_value(receiver: str, stand_in: str) -> str:
    return (
        f"{receiver} would run for real with {stand_in}, which stands in for a redacted value. "
        f"Give the value: --value '{stand_in}=VALUE'"
    )


def with_values(text: str, given: Mapping[str, str]) -> str:
    """Plain text, with the user's values in place of their stand-ins."""
    for stand_in, value in given.items():
        text = text.replace(stand_in, value)
    return text

"""Puts this execution's ids, and the values behind stand-ins, back into what is served."""

from collections.abc import Mapping

from backtrail.jsontext import dumps
from backtrail.model.wire import Frame
from backtrail.redact.streams import Edit, redact_frames
from backtrail.replay.volatile import shape_of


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


def with_values(text: str, given: Mapping[str, str]) -> str:
    """Plain text, with the user's values in place of their stand-ins."""
    for stand_in, value in given.items():
        text = text.replace(stand_in, value)
    return text

"""An HTTP exchange, apart from any client library."""

from typing import Any

import msgspec

from backtrail.jsontext import loads


class Frame(msgspec.Struct, array_like=True, gc=False):
    """One event of a stream, or the whole of a plain body."""

    ms: float
    """When it arrived, from the start of the attempt."""
    text: str

    def payload(self) -> Any:
        """The JSON that the frame carries, or `None` for comments, `[DONE]` and other text."""
        text = self.text
        if text.startswith(("data:", "event:", "id:", ":")):
            text = "\n".join(line[5:] for line in text.split("\n") if line.startswith("data:"))
        try:
            return loads(text)
        except ValueError:
            return None


class WireResponse(msgspec.Struct, omit_defaults=True):
    """A response with its content encoding undone."""

    status: int
    headers: list[tuple[str, str]]
    frames: list[Frame]
    streamed: bool = False
    binary: bool = False
    """The body is not UTF-8, and its one frame holds base64."""
    latin1: bool = False
    """The body is text but not UTF-8. Its frames hold one character per byte, so that it can be redacted."""
    broken_by: Any = None
    """The encoded exception that ended the body early."""

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers if key.lower() == name), None)

    @property
    def text(self) -> str:
        return "".join(frame.text for frame in self.frames)

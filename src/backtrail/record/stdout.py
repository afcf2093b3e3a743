"""Keeps what a command prints after its last call. With no `@agent`, that is the only result it has."""

import atexit
import functools
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from backtrail.jsontext import dumps
from backtrail.model.events import Event
from backtrail.record.recorder import Recorder
from backtrail.record.seam import Call, Director

MAX_CHARS = 32_000
"""Of more than this nothing is kept: a cut could hide from the redactor what gives a secret away."""


class ClosingOutput(Director):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stream, self._pid = sys.stdout, os.getpid()
        self._printed: list[str] = []
        self._chars = 0

    def install(self) -> None:
        # A program with no console has no stream.
        with suppress(AttributeError):
            write = self._stream.write

            @functools.wraps(write)
            def write_and_keep(text: str, /) -> int:
                written = write(text)
                self._chars += len(text)
                if self._chars <= MAX_CHARS:
                    self._printed.append(text)
                return written

            self._stream.write = write_and_keep  # type: ignore[method-assign]
            self._recorder.directors.append(self)
            atexit.register(self._keep)

    def observe(self, call: Call, attrs: dict[str, Any], metrics: dict[str, Any]) -> None:
        self._printed, self._chars = [], 0

    def _keep(self) -> None:
        recorder = self._recorder
        is_whole = self._chars <= MAX_CHARS and sys.stdout is self._stream
        if is_whole and self._pid == os.getpid() and recorder.content.mode == "full":
            try:
                # Within one write CR LF ends a line, as in CSV. Any other CR goes back to draw over one.
                text = "".join(piece.replace("\r\n", "\n") for piece in self._printed)
                text = text.encode(errors="backslashreplace").decode()
                recorder.note("stdout", body=recorder.content.keep(dumps(text)))
            except Exception as error:
                recorder.swallow(error)


def closing_output(events: Iterable[Event]) -> str | None:
    """`None` if it was not kept."""
    kept = [str(event.read_body()) for event in events if event.type == "stdout"]
    return "".join(kept) if kept else None

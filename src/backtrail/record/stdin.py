"""Keeps the standard input that the program reads: not what is buffered ahead, and never a password."""

import builtins
import functools
import io
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from backtrail.model.events import Event

_reading = threading.local()


class _Stdin(io.TextIOWrapper):
    """Iterating a subclass goes through its `readline`, which the exact class skips."""


def watch_stdin(keep: Callable[[str], None], *, untouched: bool) -> None:
    """`untouched` says that nothing has been read yet, so that the stream can be swapped without loss."""
    stdin = sys.stdin
    if untouched and type(stdin) is io.TextIOWrapper:
        newline = None if sys.platform == "win32" else "\n"
        stdin = sys.stdin = _Stdin(stdin.buffer, stdin.encoding, stdin.errors, newline, stdin.line_buffering)
        stdin.mode = "r"  # type: ignore[misc]
    for stream in (stdin, getattr(stdin, "buffer", None)):
        for method in ("read", "readline", "readlines"):
            with suppress(AttributeError):
                setattr(stream, method, _keeping(getattr(stream, method), keep))
    builtins.input = _keeping(builtins.input, lambda line: keep(line + "\n"))


def recorded_stdin(events: Iterable[Event]) -> bytes:
    """What to feed a rerun."""
    text = "".join(event.read_body() for event in events if event.type == "stdin")
    return text.encode()


def _keeping(read: Callable[..., Any], keep: Callable[[str], None]) -> Callable[..., Any]:
    @functools.wraps(read)
    def read_and_keep(*args: Any, **kwargs: Any) -> Any:
        # `input` reads through the text stream, and that through its buffer: only the outermost counts.
        if getattr(_reading, "active", False):
            return read(*args, **kwargs)
        _reading.active = True
        try:
            result = read(*args, **kwargs)
        finally:
            _reading.active = False
        if sys._getframe(1).f_globals.get("__name__") != "getpass":
            for part in result if isinstance(result, list) else [result]:
                # As text, so that the redactor can read it.
                keep(part.decode(errors="replace") if isinstance(part, bytes) else part)
        return result

    return read_and_keep

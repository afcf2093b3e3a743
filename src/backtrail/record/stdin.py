"""Keeps the standard input that the program reads: not what is buffered ahead, and never a password."""

import builtins
import functools
import io
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from backtrail.model.events import Event

STDIN_VARIABLE = "BACKTRAIL_LAUNCH_STDIN"
"""Which file the command's first Python process had as its input."""

_reading = threading.local()


class _Stdin(io.TextIOWrapper):
    """Iterating a subclass goes through its `readline`, which the exact class skips."""


class StdinWatcher:
    """Passes on whole lines, each with its prompt: the redactor would miss a value that was cut in two."""

    def __init__(self, keep: Callable[[str, str], None]) -> None:
        self._keep = keep
        self._unfinished = bytearray()

    def install(self, *, untouched: bool) -> None:
        """`untouched` says that nothing has been read yet, so that the stream can be swapped without loss."""
        if untouched and not _is_the_commands_own():
            return
        stdin = sys.stdin
        if untouched and type(stdin) is io.TextIOWrapper:
            newline = None if sys.platform == "win32" else "\n"
            stdin = _Stdin(stdin.buffer, stdin.encoding, stdin.errors, newline, stdin.line_buffering)
            stdin.mode = "r"  # type: ignore[misc]
            sys.stdin = stdin
        for stream in (stdin, getattr(stdin, "buffer", None)):
            for method in ("read", "readline", "readlines"):
                with suppress(AttributeError):
                    setattr(stream, method, _observed(getattr(stream, method), self._after_read))
        builtins.input = _observed(builtins.input, self._after_input)

    def flush(self, prompt: str = "") -> None:
        text, self._unfinished = self._unfinished.decode(errors="replace"), bytearray()
        if text:
            self._keep(text, prompt)

    def _after_read(self, result: Any, size: object = None, *_: object) -> None:
        data = b"".join(map(_encoded, result if isinstance(result, list) else [result]))
        is_piece = bool(data) and size not in (None, -1)
        whole = data.rfind(b"\n") + 1 if is_piece else len(data)
        if whole or not is_piece:
            self._unfinished += data[:whole]
            self.flush()
        self._unfinished += data[whole:]

    def _after_input(self, line: str, prompt: object = "", *_: object) -> None:
        self._unfinished += _encoded(line) + b"\n"
        self.flush(prompt if isinstance(prompt, str) else "")


def recorded_stdin(events: Iterable[Event]) -> bytes:
    """What to feed a rerun."""
    text = "".join(event.read_body() for event in events if event.type == "stdin")
    return text.encode()


def expect_recorded_stdin() -> None:
    """A rerun is fed UTF-8, whatever encoding the system has for files and pipes."""
    if isinstance(sys.stdin, _Stdin):
        sys.stdin.reconfigure(encoding="utf-8")


def _is_the_commands_own() -> bool:
    """A child that its parent feeds will be fed again in a replay."""
    try:
        found = os.fstat(0)
    except OSError:
        return False
    # Windows gives its pipes no number, so there only the first process can be sure of one.
    identity = f"{found.st_dev}:{found.st_ino or (stat.S_ISFIFO(found.st_mode) and os.getpid())}"
    return os.environ.setdefault(STDIN_VARIABLE, identity) == identity


def _encoded(part: object) -> bytes:
    """A stream that does not block may give `None`, and a test's mock anything at all."""
    if isinstance(part, str):
        return part.encode(errors="replace")
    return part if isinstance(part, bytes) else b""


def _observed(read: Callable[..., Any], after: Callable[..., None]) -> Callable[..., Any]:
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
            after(result, *args)
        return result

    return read_and_keep

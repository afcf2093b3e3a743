"""Prints lines on standard output. Rich takes long to import, so it is called on only for colour."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from backtrail.terminal.encoding import allow_any_text
from backtrail.terminal.lines import plain
from backtrail.terminal.text import Line

_LINES_PER_WRITE = 500
_DEFAULT_WIDTH = 80
_STAND_IN_NOTE = "\n‹…› marks a stand-in for a value that was redacted."


def print_page(draw: Callable[[int], Iterable[Line]]) -> None:
    """Print the lines that `draw` makes for the terminal's width."""
    if "stand_in" in print_lines(draw(page_width())):
        from backtrail.terminal.console import stderr_console

        stderr_console().print(_STAND_IN_NOTE, style="muted")


def page_width() -> int:
    """Output that is piped to a pager is still read in the terminal, so any standard stream will tell."""
    if (columns := os.environ.get("COLUMNS", "")).isdecimal() and int(columns):
        return int(columns)
    for descriptor in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(descriptor).columns or _DEFAULT_WIDTH
    return _DEFAULT_WIDTH


def print_lines(lines: Iterable[Line]) -> set[str]:
    """Print as the lines are made, so that a reader such as `head` need not wait. Gives their styles."""
    write, remaining, styles = _writer(), iter(lines), set[str]()
    while batch := list(islice(remaining, _LINES_PER_WRITE)):
        write(batch)
        styles |= {style for line in batch for _, style in line}
    return styles


def _writer() -> Callable[[list[Line]], None]:
    if sys.stdout.isatty() or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}:
        from backtrail.terminal.console import line_writer

        return line_writer()
    allow_any_text(sys.stdout)
    return lambda lines: print("\n".join(map(plain, lines)), flush=True)

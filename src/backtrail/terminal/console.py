"""The consoles that Rich's own renderables, and all colour, are printed through."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from backtrail.terminal.encoding import allow_any_text
from backtrail.terminal.lines import plain
from backtrail.terminal.style import THEME
from backtrail.terminal.text import Line, harmless, user_text


class _TextOnlyConsole(Console):
    """A string is never markup, and no text reaches the terminal with a control character in it."""

    def render_str(self, text: str, **options: Any) -> Text:
        shown = user_text(text, options.get("style") or "")
        shown.justify, shown.overflow = options.get("justify"), options.get("overflow")
        return shown

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        if isinstance(renderable, Text):
            renderable.plain = harmless(renderable.plain)
        return super().render(renderable, options)


def stdout_console() -> Console:
    """For a command's result."""
    return _console(sys.stdout)


def stderr_console() -> Console:
    """For progress and hints, and for everything where standard output belongs to the program."""
    return _console(sys.stderr)


def _console(stream: TextIO) -> Console:
    allow_any_text(stream)
    return _TextOnlyConsole(file=stream, theme=THEME, markup=False, emoji=False, highlight=False)


def line_writer() -> Callable[[list[Line]], None]:
    console = stdout_console()
    return lambda lines: console.print(Segments(segments(console, lines)), crop=False)


def segments(console: Console, lines: Iterable[Line]) -> Iterator[Segment]:
    """What Rich prints for `lines`. None ends in a space."""
    for line in lines:
        room = len(plain(line))
        for text, style in line:
            if text and room > 0:
                yield Segment(text[:room], console.get_style(style) if style else None)
                room -= len(text)
        yield Segment.line()

"""The consoles that every command prints through."""

import codecs
import io
import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from backtrail.terminal.lines import print_lines
from backtrail.terminal.style import THEME
from backtrail.terminal.text import Line, harmless, user_text

_ASCII = dict(zip("█▒░━─│├└·…→←‹›✓✗◆↻⚡×−±≈–↵", "#:.=-|+`-~><<>+x*@!x-~~-$", strict=True))


def _nearest_ascii(error: UnicodeError) -> tuple[str, int]:
    """For a stream that is not UTF-8. Each replacement is as wide as its character, so columns hold."""
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_ASCII.get(char, "?") * cell_len(char) for char in missing), error.end


codecs.register_error("backtrail.nearest_ascii", _nearest_ascii)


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
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backtrail.nearest_ascii")
    return _TextOnlyConsole(file=stream, theme=THEME, markup=False, emoji=False, highlight=False)


def print_page(draw: Callable[[int], Iterable[Line]]) -> None:
    """Print on standard output the lines that `draw` makes for its width."""
    console = stdout_console()
    styles: set[str] = set()

    def noting_styles(line: Line) -> Line:
        styles.update([style for _, style in line])
        return line

    print_lines(console, map(noting_styles, draw(console.width)))
    if "stand_in" in styles:
        stderr_console().print("\n‹…› marks a stand-in for a value that was redacted.", style="muted")

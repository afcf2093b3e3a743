"""The house style. Colour only repeats what the words say, so nothing is lost in a pipe."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.text import Text
from rich.theme import Theme

from backtrail.terminal.text import tone, user_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

# The terminal's own sixteen colours, which suit light and dark backgrounds alike.
THEME = Theme(
    {
        "heading": "bold",
        "muted": "dim",
        "good": "green",
        "warn": "yellow",
        "bad": "red",
        "id": "cyan",
        "command": "bold cyan",
        "llm": "blue",
        "tool": "cyan",
        "note": "magenta",
        "stand_in": "italic magenta",
        "added": "bold green",
        "removed": "bold red",
    }
)


def status(word: str) -> Text:
    """A status, severity, health or verdict, in its colour."""
    return user_text(word, tone(word))


def heading(title: str, aside: str = "") -> Text:
    return Text.assemble(user_text(title, "heading"), user_text(f"  {aside}" if aside else "", "muted"))


def next_step(*commands: str) -> Text:
    """What to type next."""
    typed = Text("  or  ").join(user_text(command, "command") for command in commands)
    return Text.assemble(("Next: ", "muted"), typed)


def table(*titles: str, right: Iterable[str] = ()) -> "Table":
    """A table whose cells wrap, with the titles in `right` aligned right. For many rows, use `Listing`."""
    from rich.table import Table

    figures = set(right)
    grid = Table(box=None, pad_edge=False, header_style="muted")
    for title in titles:
        is_figure = title in figures
        grid.add_column(title, justify="right" if is_figure else "left", no_wrap=is_figure, overflow="fold")
    return grid


def fields(rows: Iterable[tuple[str, "RenderableType | None"]], label_width: int = 0) -> "Table":
    """Labels with their values, which wrap beside them. A row whose value is `None` is left out."""
    grid = table("", "")
    grid.show_header = False
    labels = grid.columns[0]
    labels.style, labels.no_wrap, labels.min_width = "muted", True, label_width
    for label, value in rows:
        if value is not None:
            grid.add_row(label, value)
    return grid

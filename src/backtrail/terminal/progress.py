"""Progress on standard error. It shows only in a terminal, and leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from backtrail.terminal.console import stderr_console


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, description=None)`, which any thread may call."""
    console = stderr_console()
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(description, total=total)

        def advance(amount: int = 1, description: str | None = None) -> None:
            bar.update(task, advance=amount, description=description)

        yield advance

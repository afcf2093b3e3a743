"""Progress on standard error. It shows only in a terminal, and leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

from backtrail.terminal.console import stderr_console

_DESCRIPTION = TextColumn("{task.description}", markup=False)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, description=None)`, which any thread may call."""
    with _showing(_DESCRIPTION, BarColumn(), MofNCompleteColumn()) as bar:
        task = bar.add_task(description, total=total)

        def advance(amount: int = 1, description: str | None = None) -> None:
            bar.update(task, advance=amount, description=description)

        yield advance


@contextmanager
def waiting(description: str) -> Iterator[None]:
    """For one slow thing, with nothing to count."""
    with _showing(SpinnerColumn("line"), _DESCRIPTION) as bar:
        bar.add_task(description)
        yield


def _showing(*columns: ProgressColumn) -> Progress:
    console = stderr_console()
    return Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )

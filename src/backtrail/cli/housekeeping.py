"""What the commands that go through the whole store share: progress, and asking before deleting."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from backtrail.cli.common import say
from backtrail.cli.engine import load_engine
from backtrail.errors import BacktrailError
from backtrail.settings import load_settings
from backtrail.workspace import Workspace

_PATIENCE_S = 1
_PATIENCE_IN_A_LOG_S = 15

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")


def open_with_progress(**flags: Any) -> Workspace:
    """The workspace of the current folder, closed when the command ends."""
    load_engine(settings := load_settings(**flags))
    return click.get_current_context().with_resource(Workspace(settings, progress=_showing))


@contextmanager
def _showing(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """A progress bar that appears only once the work has proved slow."""
    started, unshown = time.monotonic(), 0
    show: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal show, unshown
        unshown += amount
        patience_s = _PATIENCE_S if sys.stderr.isatty() else _PATIENCE_IN_A_LOG_S
        if not show and unshown < total and time.monotonic() - started > patience_s:
            from backtrail.terminal.progress import progress

            if not sys.stderr.isatty():
                say(f"{doing} up to {total:,} runs. Stopping this loses nothing.")
            show = stack.enter_context(progress(doing, total))
        if show:
            show(unshown)
            unshown = 0

    with ExitStack() as stack:
        yield advance


def confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise BacktrailError("Nothing was changed. Add --yes to go ahead without being asked.") from None

"""What the commands that go through the whole store share: progress, and asking before deleting."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from backtrail.cli.common import say
from backtrail.errors import BacktrailError

if TYPE_CHECKING:
    from backtrail.workspace.indexing import Progress

_MANY = 5000

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")


@contextmanager
def showing(description: str) -> Iterator["Progress"]:
    """A progress bar that appears only once there is more than one batch to do."""
    with ExitStack() as stack:
        advance, shown = None, 0

        def report(done: int, total: int) -> None:
            nonlocal advance, shown
            if not sys.stderr.isatty():
                if total > _MANY and not done:
                    say(f"{description} {total:,} runs. If this is stopped, it goes on from there next time.")
            elif done:
                from backtrail.terminal.progress import progress

                advance = advance or stack.enter_context(progress(description, total))
                advance(done - shown)
                shown = done

        yield report


def confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        raise BacktrailError("Nothing was changed. Add --yes to go ahead without being asked.") from None

import click

from backtrail.cli.common import open_workspace, print_json
from backtrail.store.base import RunQuery


@click.command("ls")
def command() -> None:
    """List runs, newest first."""
    for summary in open_workspace().summaries(RunQuery()):
        print_json(summary)

"""What the commands share."""

import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from backtrail.workspace import Workspace

json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON, one object per line.")
run_argument = click.argument("ref", metavar="RUN", default="last")


def open_workspace() -> "Workspace":
    """The workspace of the current folder, closed when the command ends."""
    from backtrail.settings import load_settings
    from backtrail.workspace import Workspace

    return click.get_current_context().with_resource(Workspace(load_settings()))


def print_json(value: Any) -> None:
    from backtrail.jsontext import dumps

    sys.stdout.buffer.write(dumps(value) + b"\n")


def say(message: str) -> None:
    """Speak on standard error, where standard output belongs to the program."""
    click.echo(f"backtrail: {message}", err=True)

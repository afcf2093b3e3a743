"""What the commands share."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from backtrail.errors import BacktrailError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from backtrail.workspace import Workspace

json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON, one object per line.")


def complete_run(_context: click.Context, _parameter: click.Parameter, typed: str) -> "list[CompletionItem]":
    """The latest runs, for the shell's completion."""
    from click.shell_completion import CompletionItem

    from backtrail.model.formatting import short_id
    from backtrail.settings import load_settings
    from backtrail.store.base import RunQuery
    from backtrail.workspace import Workspace

    with suppress(BacktrailError), Workspace(load_settings()) as workspace:
        refs = ["last", *(short_id(run.id) for run in workspace.summaries(RunQuery(limit=20)))]
        if matching := [CompletionItem(ref) for ref in refs if ref.startswith(typed)]:
            return matching
    return [CompletionItem(typed, type="file")]


RUN_HELP = "RUN is an id prefix, last (the default), last~1, or a file."
run_argument = click.argument("ref", metavar="[RUN]", default="last", shell_complete=complete_run)


def read_rate(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= (rate := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return rate
    raise click.BadParameter("write a share such as 0.9, or a percentage such as 90%.")


def open_workspace(*, hosts_agent: bool = False) -> "Workspace":
    """The workspace of the current folder, closed when the command ends."""
    from backtrail.cli.engine import load_engine
    from backtrail.settings import load_settings
    from backtrail.workspace import Workspace

    settings = load_settings()
    if not hosts_agent:
        load_engine(settings)
    return click.get_current_context().with_resource(Workspace(settings))


def print_json(value: Any) -> None:
    from backtrail.jsontext import dumps

    sys.stdout.buffer.write(dumps(value) + b"\n")


def say(message: str) -> None:
    """Speak on standard error, where standard output belongs to the program."""
    click.echo(f"backtrail: {message}", err=True)

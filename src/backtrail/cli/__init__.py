"""The command line. Each command is a module of `commands/`, imported only when it is used."""

import gc
import importlib
import os
import sys
from typing import Any

import click

from backtrail.errors import BacktrailError

_COMMANDS_FOLDER = os.path.join(os.path.dirname(__file__), "commands")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (
            file.removesuffix(".py") for file in os.listdir(_COMMANDS_FOLDER) if not file.startswith("_")
        )
        # A trailing underscore keeps a module's name from being a keyword.
        return sorted(module.rstrip("_") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = f"{cmd_name}_" if cmd_name == "import" else cmd_name
        command: click.Command = importlib.import_module(f"backtrail.cli.commands.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where a known error becomes a message and an exit code."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except BacktrailError as error:
            click.echo(f"backtrail: {error}", err=True)
            sys.exit(error.exit_code)
        except OSError as error:
            click.echo(
                f"backtrail: {error.strerror or error}" + f": {error.filename}" * bool(error.filename),
                err=True,
            )
            sys.exit(BacktrailError.exit_code)


@click.group("backtrail", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="backtrail")
def main() -> None:
    """A flight recorder and debugger for LLM agents. Start with `backtrail demo`."""
    # Reading a run makes many objects and few cycles, and the default walks them over and over.
    gc.set_threshold(100_000)

"""The command line. Each command is a module of `commands/`, imported only when it is used."""

import atexit
import gc
import importlib
import sys
from typing import Any

import click

from backtrail.errors import BacktrailError

_SECTIONS = {
    "Record": ("demo", "run", "doctor"),
    "Explain a run": ("ls", "show", "why", "context"),
    "Prove a cause or a fix": ("replay", "fork", "diff", "bisect", "chaos"),
    "Keep it fixed": ("pin", "eval"),
    "Look across runs": ("serve", "search", "stats", "sql", "mcp"),
    "Move and delete runs": ("export", "import", "ship", "pull", "copy", "prune", "rm"),
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(limit=120)) for name in names]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in (names := self.list_commands(ctx)) and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if nearest := get_close_matches(args[0].lower(), names, n=1, cutoff=0.7):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {nearest[0]!r}?")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where a known error becomes a message and an exit code."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            # Click would exit 1, which here means that a check failed.
            click.echo("\nbacktrail: interrupted.", err=True)
            sys.exit(_INTERRUPTED)
        except BacktrailError as error:
            from backtrail.terminal.text import harmless

            # A message may quote a recording, and that may come from anyone.
            click.echo(f"backtrail: {harmless(str(error))}", err=True)
            sys.exit(error.exit_code)
        except OSError as error:
            click.echo(
                f"backtrail: {error.strerror or error}" + f": {error.filename}" * bool(error.filename),
                err=True,
            )
            sys.exit(BacktrailError.exit_code)


def _load(name: str) -> click.Command:
    # A trailing underscore keeps a module's name from being a keyword.
    module = f"{name}_" if name == "import" else name
    command: click.Command = importlib.import_module(f"backtrail.cli.commands.{module}").command
    return command


@click.group(
    "backtrail",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="""\b
Exit codes: 0 fine, 1 a check failed, 2 bad usage or input, 3 no verdict.
For completion, with zsh in place of bash if that is your shell:
  eval "$(_BACKTRAIL_COMPLETE=bash_source backtrail)"
""",
)
@click.version_option(package_name="backtrail")
@click.pass_context
def main(context: click.Context) -> None:
    """A flight recorder and debugger for LLM agents. Start with `backtrail demo`."""
    # Reading a run makes many objects and few cycles, and the default walks them over and over.
    gc.set_threshold(100_000, 50, 100)
    # Its walks at exit take a quarter of a short command. Only the user's own code may need them.
    if context.invoked_subcommand != "eval":
        atexit.register(gc.freeze)

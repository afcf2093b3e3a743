import click

from backtrail.cli.common import json_option, open_workspace, print_json, run_argument
from backtrail.cli.reading import each_run
from backtrail.model.run import Run
from backtrail.settings import Settings


@click.command("context")
@run_argument
@click.option("--diff", "steps", type=int, nargs=2, metavar="A B", help="Compare the requests of two steps.")
@json_option
def command(ref: str, steps: tuple[int, int] | None, as_json: bool) -> None:
    """Show what filled the context window on each turn, and what was cached.

    RUN is an id prefix, last (the default), last~1, or a file.
    """
    workspace = open_workspace()
    for run in each_run(workspace, ref, as_json=as_json):
        if steps:
            _print_diff(run, *steps, as_json=as_json)
        else:
            _print_turns(run, workspace.settings, as_json=as_json)


def _print_turns(run: Run, settings: Settings, *, as_json: bool) -> None:
    from backtrail.analysis.context import context_of

    turns = context_of(run, settings)
    if as_json:
        print_json({"id": run.id, "turns": turns})
        return
    from backtrail.terminal.context import context_lines
    from backtrail.terminal.page import print_page

    print_page(lambda width: context_lines(run, turns, width))


def _print_diff(run: Run, first: int, second: int, *, as_json: bool) -> None:
    from backtrail.analysis.diff.requests import compare_requests

    diff = compare_requests(run, first, second)
    if as_json:
        print_json({"id": run.id, "diff": diff})
        return
    from backtrail.terminal.context import request_diff_lines
    from backtrail.terminal.page import print_page

    print_page(lambda width: request_diff_lines(run, diff, width))

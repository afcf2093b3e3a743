import os
from itertools import chain, islice
from typing import TYPE_CHECKING

import click
import msgspec

from backtrail.cli.common import complete_run, json_option, open_workspace, print_json
from backtrail.cli.filters import group_query
from backtrail.errors import BacktrailError
from backtrail.model.run import Run
from backtrail.store.base import RunSummary, summarize

if TYPE_CHECKING:
    from backtrail.workspace import Workspace


@click.command("diff")
@click.argument("ref_a", metavar="A", shell_complete=complete_run)
@click.argument("ref_b", metavar="B", shell_complete=complete_run)
@click.option("--all", "everything", is_flag=True, help="Show every difference, and cut none short.")
@json_option
def command(ref_a: str, ref_b: str, everything: bool, as_json: bool) -> None:
    """Compare two runs step by step, or two groups of runs with intervals.

    A run is an id prefix, last, last~1, or a file. A group is tag:NAME, prompt:HASH, experiment:NAME,
    name:NAME, model:NAME or session:ID, several of those joined by commas, or a file of many runs.
    """
    workspace = open_workspace()
    a, b = _side(workspace, ref_a), _side(workspace, ref_b)
    if isinstance(a, Run) and isinstance(b, Run):
        _compare_runs(workspace, a, b, everything, as_json)
    elif isinstance(a, list) and isinstance(b, list):
        _compare_groups({"a": ref_a, "b": ref_b}, a, b, as_json)
    else:
        run, group = (ref_a, ref_b) if isinstance(a, Run) else (ref_b, ref_a)
        raise BacktrailError(f"{run} is one run and {group} is a group. Compare two runs, or two groups.")


def _side(workspace: "Workspace", ref: str) -> Run | list[RunSummary]:
    if not os.path.isfile(ref) and (query := group_query(ref)):
        if not (group := workspace.summaries(query)):
            raise BacktrailError(f"No run is in the group {ref}. List the runs with `backtrail ls`.")
        return group
    runs = workspace.load_all(ref)
    if len(first := list(islice(runs, 2))) == 1:
        return first[0]
    return [summarize(run, workspace.diagnose(run)) for run in chain(first, runs)]


def _compare_runs(workspace: "Workspace", a: Run, b: Run, everything: bool, as_json: bool) -> None:
    from backtrail.analysis.diff.runs import diff_runs

    diff = diff_runs(a, b, (workspace.diagnose(a).findings, workspace.diagnose(b).findings))
    if as_json:
        print_json(diff)
        return
    from backtrail.terminal.diff import diff_lines
    from backtrail.terminal.page import print_page

    print_page(lambda width: diff_lines(a, b, diff, width, everything=everything))


def _compare_groups(names: dict[str, str], a: list[RunSummary], b: list[RunSummary], as_json: bool) -> None:
    from backtrail.analysis.diff.groups import diff_groups

    diff = diff_groups(a, b)
    if not (diff.runs_a and diff.runs_b):
        emptied, other = (names["b"], names["a"]) if diff.runs_a else names.values()
        raise BacktrailError(
            f"Every finished run of {emptied} is in {other} too, so there is nothing to compare."
        )
    if as_json:
        print_json(names | msgspec.structs.asdict(diff))
        return
    from backtrail.terminal.diff_groups import group_lines
    from backtrail.terminal.page import print_page

    print_page(lambda width: group_lines(names["a"], names["b"], diff, width))

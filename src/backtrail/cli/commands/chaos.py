import sys
from functools import partial
from pathlib import Path

import click
import msgspec

from backtrail.cli.common import open_workspace, run_argument
from backtrail.cli.rerunning import RerunCommand, RerunOptions, load_runs, rerun_options
from backtrail.replay.chaos import DEFAULT_FAULTS, plan_trials, run_trials
from backtrail.terminal.chaos import chaos_lines
from backtrail.terminal.page import print_page
from backtrail.terminal.progress import progress


@click.command("chaos", cls=RerunCommand)
@run_argument
@click.option(
    "--fault",
    "kinds",
    metavar="KIND,...",
    multiple=True,
    default=[",".join(DEFAULT_FAULTS)],
    show_default=True,
    help="The faults to try. Others are 5xx, slow, cut, or an HTTP status. "
    "An outage fails every attempt; the rest, the first.",
)
@click.option("--step", "steps", type=int, metavar="N", multiple=True, help="Break only step N. Repeatable.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Trials at a time. By default, one a core.")
@rerun_options
def command(
    ref: str, kinds: tuple[str, ...], steps: tuple[int, ...], jobs: int | None, options: RerunOptions
) -> None:
    """Break each step of a recording in turn, offline, and see how the program takes it.

    The program's own retries, breakers and budgets are in force, and their waits take no time.
    Exits 1 if the program crashes or takes bad data, and 3 if it leaves the recording or is refused.
    """
    workspace, exit_code = open_workspace(), 0
    faults = list(dict.fromkeys(",".join(kinds).lower().replace(",", " ").split()))
    with options.reporting() as write_report:
        for run in load_runs(workspace, ref):
            rerunner, trials = options.rerunner(workspace, run), plan_trials(run, faults, steps)
            with progress("breaking steps", len(trials)) as advance:
                report = run_trials(rerunner, options.plan(), trials, jobs=jobs, on_trial=advance)
            write_report(report)
            print_page(partial(chaos_lines, run, report))
            exit_code = max(exit_code, report.exit_code)
            if not Path(ref).is_file():
                workspace.annotate(
                    run.id, "chaos.result", {"verdict": report.verdict}, msgspec.to_builtins(report)
                )
    sys.exit(exit_code)

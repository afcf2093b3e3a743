import os
import sys

import click
import msgspec

from backtrail.cli.common import open_workspace, run_argument
from backtrail.cli.rerunning import (
    RerunCommand,
    RerunOptions,
    goal_options,
    load_run,
    read_goal,
    rerun_options,
)
from backtrail.errors import BacktrailError
from backtrail.replay.bisecting import CONFIDENCE, MAX_CALLS, bisect
from backtrail.replay.forking import forking
from backtrail.terminal.bisect import print_bisect
from backtrail.terminal.progress import progress


@click.command("bisect", cls=RerunCommand)
@run_argument
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=CONFIDENCE,
    show_default=True,
    metavar="P",
    help="Stop once one turn is this likely.",
)
@goal_options
@rerun_options
def command(
    ref: str,
    confidence: float,
    expect: str | None,
    check: str | None,
    jobs: int,
    max_calls: int | None,
    max_cost: float | None,
    options: RerunOptions,
) -> None:
    """Find the turn after which a run was lost.

    Forks the run at chosen turns with the live model, and compares how often the forks pass. It makes at most
    700 model calls unless --max-calls says otherwise.
    Exits 0 if it finds the turn, and 3 if it is undecided or refused.
    """
    workspace = open_workspace()
    with options.reporting() as write_report:
        goal = read_goal(expect, check)
        if not goal.is_set:
            raise BacktrailError(
                "Say what a good run looks like, with --expect TEXT or --check MODULE:FUNCTION."
            )
        run = load_run(workspace, ref)
        max_calls = max_calls or MAX_CALLS
        suspects = [suspect.step for suspect in workspace.diagnose(run).suspects if suspect.step]
        with (
            forking(options.rerunner(workspace, run), options.plan(), goal, max_calls, max_cost) as forker,
            progress("model calls", max_calls) as advance,
        ):
            report = bisect(
                forker,
                max_calls=max_calls,
                suspects=suspects,
                confidence=confidence,
                jobs=jobs,
                on_sample=lambda sample: advance(sample.live_calls),
            )
        write_report(report)
    print_bisect(run, report)
    # A file is read in place, and has no stored run to add to.
    if not os.path.isfile(ref):
        labels = {"verdict": report.verdict, "step": report.step, "confidence": report.confidence}
        workspace.annotate(run.id, "bisect.result", labels, msgspec.to_builtins(report))
    sys.exit(report.exit_code)

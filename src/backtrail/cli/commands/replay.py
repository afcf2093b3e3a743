import sys

import click

from backtrail.cli.common import open_workspace, run_argument
from backtrail.cli.rerunning import RerunCommand, RerunOptions, load_runs, rerun_options
from backtrail.replay.verdict import judge
from backtrail.terminal.replay import print_verdict


@click.command("replay", cls=RerunCommand)
@run_argument
@click.option("--to", type=int, metavar="N", help="Stop after step N.")
@rerun_options
def command(ref: str, to: int | None, options: RerunOptions) -> None:
    """Run a recording again, offline.

    Model calls and tools are answered from the recording, and the network is blocked. Exits 0 if the replay
    is faithful, 1 if it diverges, and 3 if it is refused.
    """
    workspace, exit_code = open_workspace(), 0
    with options.reporting() as report:
        for run in load_runs(workspace, ref):
            rerunner = options.rerunner(workspace, run, in_foreground=True)
            verdict = judge(run, rerunner.rerun(options.plan(to=to), "show"))
            report(verdict)
            print_verdict(run, verdict)
            exit_code = max(exit_code, verdict.exit_code)
    sys.exit(exit_code)

import json
import os
import sys
from typing import Any

import click

from backtrail.cli.common import open_workspace, read_rate, run_argument
from backtrail.cli.rerunning import (
    RerunCommand,
    RerunOptions,
    goal_options,
    load_run,
    read_goal,
    rerun_options,
    retyped,
)
from backtrail.errors import BacktrailError
from backtrail.model.formatting import short_id
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Step
from backtrail.replay.edits import changes_in, editable_view, read_edit
from backtrail.replay.forking import forking
from backtrail.replay.grading import report_of
from backtrail.replay.plan import Fork
from backtrail.terminal.fork import print_fork
from backtrail.terminal.progress import progress


@click.command("fork", cls=RerunCommand)
@run_argument
@click.option(
    "--at", type=int, required=True, metavar="N", help="The step to change. Those before it are served."
)
@click.option("--result", metavar="JSON", help="The tool's result.")
@click.option("--error", metavar="TEXT", help="What the tool raises, as in 'TimeoutError: too slow'.")
@click.option("--args", metavar="JSON", help="The tool's changed arguments, by name.")
@click.option("--reply", metavar="TEXT", help="The model's reply: text, or JSON with content and tool_calls.")
@click.option("--system", metavar="TEXT", help="The system prompt, from step N on.")
@click.option("--model", metavar="NAME", help="The model, from step N on.")
@click.option(
    "--temperature", type=click.FloatRange(min=0), metavar="T", help="The temperature, from step N on."
)
@click.option("--seed", type=int, metavar="N", help="The model's seed, from step N on.")
@click.option("--edit", "in_editor", is_flag=True, help="Open the step in $EDITOR.")
@click.option("--to", type=int, metavar="N", help="Stop after step N.")
@click.option(
    "--samples", type=click.IntRange(min=1), default=1, metavar="K", help="Fork K times, in parallel."
)
@click.option(
    "--min-pass-rate",
    callback=read_rate,
    default="100%",
    metavar="RATE",
    help="The share of samples that must pass, as in 0.9 or 90%. By default all.",
)
@goal_options
@rerun_options
def command(
    ref: str,
    at: int,
    in_editor: bool,
    to: int | None,
    samples: int,
    min_pass_rate: float,
    expect: str | None,
    check: str | None,
    jobs: int,
    max_calls: int | None,
    max_cost: float | None,
    options: RerunOptions,
    **flags: Any,
) -> None:
    """Change one thing in a run, and go on with the live model.

    Steps before N are served from the recording. So are later tool calls that match a recorded one: no tool
    runs for real unless it is allowed to. With no edit, the change is the one in your code.
    Exits 1 if the fork misses --expect or --check, and 3 if it is stopped or refused.
    """
    workspace = open_workspace()
    with options.reporting() as write_report:
        run, goal = load_run(workspace, ref), read_goal(expect, check)
        typed = {name: value for name, value in flags.items() if value is not None}
        read_edit(run, at, typed)
        rerunner = options.rerunner(workspace, run, in_foreground=samples == 1)
        if in_editor:
            typed |= _from_editor(numbered_step(run, at))
        fork = Fork(at=at, edit=read_edit(run, at, typed))
        with forking(rerunner, options.plan(to=to), goal, max_calls, max_cost) as forker:
            forker.check(fork)
            if samples == 1:
                results = [forker.sample(fork, "show" if expect is None else "both")]
            else:
                results = []
                with progress("forking", samples) as advance:
                    for sample in forker.samples([fork] * samples, jobs):
                        results.append(sample)
                        advance()
        for sample in results:
            if sample.run and sample.grade != "finished":
                workspace.annotate(sample.run, "fork.result", {"grade": sample.grade, "expected": expect})
        write_report(report := report_of(at, results, min_pass_rate))
    lasting_ref = ref if os.path.isfile(ref) else short_id(run.id)
    print_fork(run, report, retry=retyped(lasting_ref, report.tools_to_allow), is_edited=bool(typed))
    sys.exit(report.exit_code)


def _from_editor(step: Step) -> dict[str, Any]:
    view = editable_view(step)
    text = click.edit(json.dumps(view, ensure_ascii=False, indent=2), extension=".json", require_save=False)
    if not (changes := changes_in(view, text or "{}")):
        raise BacktrailError("Nothing was changed in the editor, so nothing was run.")
    return changes

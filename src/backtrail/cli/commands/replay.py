import sys
import tempfile
from pathlib import Path

import click

from backtrail import launch
from backtrail.cli.common import open_workspace, run_argument, say
from backtrail.errors import NoVerdictError
from backtrail.formats import jsonl
from backtrail.record.content import Content
from backtrail.record.runs import end_run, start_run


@click.command("replay")
@run_argument
def command(ref: str) -> None:
    """Run a recording again, offline."""
    workspace = open_workspace()
    run, settings = workspace.load(ref), workspace.settings
    if run.obstacles:
        raise NoVerdictError(run.obstacles[0].message)
    recorder = start_run(
        settings, Content(settings), {"name": run.name, "origin": "replay", "parent_run_id": run.id}
    )
    env = launch.environment(launch.Launch(address=recorder.address), settings, run.attrs["hash_seed"])
    with tempfile.TemporaryDirectory() as folder:
        (plan := Path(folder, "recording.jsonl")).write_bytes(jsonl.write(run))
        child = launch.spawn(
            run.attrs["command"], env | {launch.PLAN_VARIABLE: str(plan)}, cwd=run.attrs["cwd"]
        )
        end_run(recorder, **launch.outcome(launch.wait_in_foreground(child)))
    rerun = workspace.get(recorder.address.run_id)
    faithful = [step.served_from for step in rerun.steps] == [step.id for step in run.steps]
    say("faithful" if faithful else "diverged")
    sys.exit(0 if faithful else 1)

import os
import random
import sys

import click

from backtrail import launch
from backtrail.cli.common import open_workspace, say
from backtrail.record.content import Content
from backtrail.record.runs import end_run, start_run
from backtrail.settings import load_settings


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- CMD", nargs=-1, required=True)
def command(program: tuple[str, ...]) -> None:
    """Run a command, and record it."""
    settings = load_settings()
    hash_seed = os.environ.get("PYTHONHASHSEED") or str(random.randrange(1, 2**32))
    labels = {
        "name": os.path.basename(program[-1]),
        "command": program,
        "cwd": os.getcwd(),
        "hash_seed": hash_seed,
    }
    recorder = start_run(settings, Content(settings), labels)
    env = launch.environment(launch.Launch(address=recorder.address), settings, hash_seed)
    exit_code = launch.wait_in_foreground(launch.spawn(program, env))
    end_run(recorder, **launch.outcome(exit_code))
    run = open_workspace().get(recorder.address.run_id)
    say(f"recorded {run.id[:8]}, {len(run.steps)} steps. Next: backtrail show last")
    sys.exit(exit_code)

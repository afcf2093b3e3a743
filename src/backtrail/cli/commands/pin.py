import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backtrail.cli.common import open_workspace, run_argument
from backtrail.cli.rerunning import RerunCommand, RerunOptions, rerun_options
from backtrail.errors import BacktrailError
from backtrail.shell import command_line

if TYPE_CHECKING:
    from backtrail.model.run import Run
    from backtrail.workspace import Workspace


@click.command("pin", cls=RerunCommand)
@run_argument
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="tests",
    metavar="DIR",
    help="Where the test and its recording go. By default tests/.",
)
@click.option("--name", help="The test's name. By default the run's name and id.")
@click.option("--force", is_flag=True, help="Replace a test of the same name.")
@rerun_options
def command(ref: str, folder: Path, name: str | None, force: bool, options: RerunOptions) -> None:
    """Make a run a pytest test.

    Writes a test and a redacted recording beside it, once the test has passed here with no key. It then
    passes offline on any machine, until a prompt, a tool call or the answer changes.
    """
    from backtrail.terminal.progress import waiting
    from backtrail.testing.pinning import name_of_test, pin

    if options.given:
        raise BacktrailError(
            "A test must pass without the values that stand-ins hide, so pin takes no --value."
        )
    workspace = open_workspace()
    with options.reporting() as report:
        run = workspace.load(ref)
        program = options.rerunner(workspace, run).program
        test = folder / f"{name_of_test(run, name)}.py"
        with waiting("trying the test"):
            pin(run, program, options.plan(), workspace.settings, test, force=force)
        report({"verdict": "pinned", "step": None, "runs": [], "test": str(test)})
    if not os.path.isfile(ref):
        workspace.annotate(run.id, "pin", {"test": test.as_posix()})
    _tell(workspace, run, test)


def _tell(workspace: "Workspace", run: "Run", test: Path) -> None:
    from backtrail.model.formatting import short_id
    from backtrail.terminal.console import stdout_console
    from backtrail.terminal.style import next_step
    from backtrail.testing.pin_source import has_failed, missed_goal
    from backtrail.testing.pinning import edit_of, fixed_fork

    console, ref = stdout_console(), short_id(run.id)
    console.print(f"Pinned run {ref}. The test passes offline, with no key.", style="good")
    console.print(f"  {test}\n  {test.with_suffix('.jsonl')}", soft_wrap=True)
    if workspace.settings.redact_off:
        console.print(
            f"Redaction is off for {', '.join(workspace.settings.redact_off)}: "
            "read the recording before you share it.",
            style="warn",
        )
    if edit_of(run):
        console.print(
            "One step is answered by the fork's edit. The test shows how your code takes that answer. "
            "It does not prove a fix.",
            style="warn",
        )
    commands = [f"pytest {command_line(test.as_posix())}"]
    if has_failed(run) or workspace.diagnose(run).health == "unhealthy":
        is_miss = run.status == "ok" and missed_goal(run)
        console.print(
            f"{'This fork missed its --expect or --check' if is_miss else 'This run failed'}. "
            "The test proves that the failure repeats. It does not prove that the agent is "
            "right, and it will fail once you fix the bug. "
            "To keep a fix fixed, make it in your code, and pin a fork.",
            style="warn",
        )
        fixed = fixed_fork(workspace, run)
        commands.append(
            f"backtrail pin {short_id(fixed)}"
            if fixed
            else f"backtrail fork {ref} --at STEP && backtrail pin last"
        )
    console.print(next_step(*commands), soft_wrap=True)

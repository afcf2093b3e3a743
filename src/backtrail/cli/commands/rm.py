import click

from backtrail.cli.common import complete_run, say
from backtrail.cli.housekeeping import confirm, dry_run_option, open_with_progress, yes_option
from backtrail.model.formatting import count
from backtrail.store.base import StoreUnwritableError

_LISTED_RUNS = 50


@click.command("rm")
@click.argument("refs", metavar="[RUN]...", nargs=-1, shell_complete=complete_run)
@click.option("--session", "sessions", multiple=True, metavar="ID", help="Every run of this session.")
@click.option("--user", "users", multiple=True, metavar="ID", help="Every run of this user.")
@dry_run_option
@yes_option
def command(
    refs: tuple[str, ...], sessions: tuple[str, ...], users: tuple[str, ...], dry_run: bool, yes: bool
) -> None:
    """Erase runs for good, with the forks, replays and trials made from them."""
    from backtrail.terminal.ls import run_listing
    from backtrail.terminal.page import print_page
    from backtrail.workspace import erasure

    workspace = open_with_progress()
    try:
        if not dry_run and erasure.finish_erasing(workspace):
            say("finished an earlier erasure.")
            if not (refs or sessions or users):
                return
    except StoreUnwritableError as error:
        # More runs can still be deleted, and wiped with those.
        say(str(error))
    if not (refs or sessions or users):
        raise click.UsageError("Name a RUN, a --session or a --user.")
    named = erasure.named_runs(workspace, refs, sessions, users)
    family = erasure.family_of(workspace, named)
    print_page(run_listing(family[:_LISTED_RUNS]).lines)
    if len(family) > _LISTED_RUNS:
        click.echo(f"and {len(family) - _LISTED_RUNS:,} more")
    derived = len(family) - len(named)
    what = count(len(named), "run") + f" and {derived:,} made from {'it' if len(named) == 1 else 'them'}" * (
        derived > 0
    )
    if dry_run:
        say(f"this would erase {what}.")
    elif yes or confirm(f"Erase {what}? This cannot be undone."):
        erasure.erase(workspace, [run.id for run in family])
        say(f"erased {what}.")
    else:
        say("nothing was changed.")

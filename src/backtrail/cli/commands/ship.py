import sys
from contextlib import closing

import click

from backtrail.cli.common import json_option, print_json, say
from backtrail.errors import BacktrailError
from backtrail.model.formatting import count


@click.command("ship")
@click.option("--server", metavar="URL", help="By default the `server` setting.")
@click.option("--all", "again", is_flag=True, help="Also what was shipped before, as to a restored server.")
@json_option
def command(server: str | None, again: bool, as_json: bool) -> None:
    """Send the runs recorded here to `backtrail serve`. The token is BACKTRAIL_INGEST_TOKEN.

    With the `ship` setting on, programs do this by themselves, and the folder is an outbox: its copies of
    shipped runs are deleted after `keep_shipped_hours`. Without the setting, nothing is deleted.
    """
    from backtrail.fleet.shipping import Shipper
    from backtrail.settings import load_settings
    from backtrail.workspace import Workspace

    with Workspace(load_settings(server=server)) as workspace, closing(Shipper(workspace, say)) as shipper:
        outcome = shipper.ship(again=again)
    if as_json:
        print_json(outcome)
    elif outcome.runs or not outcome.error:
        click.echo(
            f"Shipped {count(outcome.runs, 'run')}." if outcome.runs else "Nothing waits to be shipped."
        )
    if outcome.dropped_runs:
        say(f"this folder has dropped {count(outcome.dropped_runs, 'run')} in all, during outages.")
    if outcome.lost_calls:
        say(f"this folder has lost {count(outcome.lost_calls, 'call')} in all, to a full disk.")
    if outcome.error:
        say(f"{outcome.error} Waiting on disk: {count(outcome.waiting_runs, 'run')}.")
        sys.exit(BacktrailError.exit_code)

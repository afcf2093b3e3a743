import click

from backtrail.cli.common import json_option, print_json, say
from backtrail.errors import BacktrailError
from backtrail.model.formatting import short_id
from backtrail.model.run import Run

_OUTCOMES = {"new": "Pulled {}.", "extended": "Pulled what was new in {}.", "known": "{} is here already."}


@click.command("pull")
@click.argument("ref", metavar="RUN")
@click.option("--server", metavar="URL", help="By default the `server` setting.")
@json_option
def command(ref: str, server: str | None, as_json: bool) -> None:
    """Copy a run from `backtrail serve`, to replay or fork it here. The token is BACKTRAIL_READ_TOKEN.

    RUN is an id on the server, the start of one, or last.
    """
    from backtrail.fleet.pulling import pull
    from backtrail.importing import store_batches
    from backtrail.settings import load_settings
    from backtrail.workspace import Workspace

    with Workspace(load_settings(server=server)) as workspace:
        if not (stored := store_batches(workspace, [pull(workspace.settings, ref, say)], say)):
            raise BacktrailError("Nothing was pulled.")
        ((run_id, outcome),) = stored.items()
        if as_json:
            print_json({"id": run_id, "outcome": outcome})
        else:
            click.echo(f"{_OUTCOMES[outcome].format(run_id)} Next: backtrail {_next(workspace.get(run_id))}")


def _next(run: Run) -> str:
    """What the run says that it ran is left out: it is no command to paste."""
    if run.obstacles or not (run.attrs.get("entry") or run.attrs.get("command")):
        return f"why {short_id(run.id)}"
    return (
        f"replay {short_id(run.id)} {'--agent MODULE:FUNCTION' if run.attrs.get('entry') else '-- COMMAND'}"
    )

import click
from msgspec.structs import replace

from backtrail.cli.common import say
from backtrail.cli.housekeeping import showing
from backtrail.model.formatting import count


@click.command("copy")
@click.argument("url", required=False)
def command(url: str | None) -> None:
    """Copy this folder's SQLite store into the ClickHouse store at URL.

    URL is the `store` setting by default. The SQLite store is left as it is, and running this again
    copies only what is new.
    """
    from backtrail.settings import load_settings
    from backtrail.workspace import Workspace

    settings = load_settings(store=url)
    if not settings.store:
        raise click.UsageError("Give a clickhouse:// or chdb:// URL, or set BACKTRAIL_STORE.")
    from backtrail.workspace.copying import copy_store

    with Workspace(replace(settings, store="")) as source, Workspace(settings) as target:
        with showing("copying") as progress:
            copied = copy_store(source, target, progress)
        with showing("indexing") as progress:
            target.indexer.catch_up(progress=progress)
    say(f"copied {count(copied, 'run')}." + " Set BACKTRAIL_STORE to the same URL to use them." * bool(url))

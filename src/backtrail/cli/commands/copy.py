import click

from backtrail.cli.common import say
from backtrail.cli.housekeeping import open_with_progress
from backtrail.model.formatting import count


@click.command("copy")
@click.argument("url", required=False)
def command(url: str | None) -> None:
    """Copy this folder's SQLite store into the ClickHouse store at URL.

    URL is the `store` setting by default. The SQLite store is left as it is, and running this again
    copies only what is new.
    """
    target = open_with_progress(store=url)
    if not target.settings.store:
        raise click.UsageError("Give a clickhouse:// or chdb:// URL, or set BACKTRAIL_STORE.")
    from backtrail.workspace.copying import copy_store

    copied = copy_store(open_with_progress(store=""), target)
    target.indexer.catch_up(target.indexer.pending())
    say(f"copied {count(copied, 'run')}." + " Set BACKTRAIL_STORE to the same URL to use them." * bool(url))

import click
from msgspec.structs import replace

from backtrail.analysis.views import summary_view
from backtrail.cli.common import json_option, print_json, say
from backtrail.cli.filters import run_filters
from backtrail.cli.housekeeping import open_with_progress
from backtrail.store.base import RunQuery
from backtrail.workspace.lookup import HOW_TO_START


@click.command("ls")
@run_filters(default_limit=50)
@json_option
def command(query: RunQuery, as_json: bool) -> None:
    """List runs, newest first."""
    workspace = open_with_progress()
    # One more than is shown tells whether the list goes on.
    found = workspace.summaries(replace(query, limit=query.limit and query.limit + 1))
    shown = found[: query.limit]
    if as_json:
        for summary in shown:
            print_json(summary_view(summary))
    elif shown:
        from backtrail.terminal.ls import run_listing
        from backtrail.terminal.page import print_page

        print_page(run_listing(shown).lines)
        if found != shown:
            say(f"these are the newest {len(shown):,}. Add --limit 0 for all.")
    elif workspace.summaries(RunQuery(limit=1)):
        say("no run matches these filters.")
    else:
        say(f"no runs yet. {HOW_TO_START}")

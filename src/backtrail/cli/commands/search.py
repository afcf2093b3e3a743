import click

from backtrail.analysis.views import summary_view
from backtrail.cli.common import json_option, print_json, say
from backtrail.cli.filters import run_filters
from backtrail.cli.housekeeping import open_with_progress
from backtrail.store.base import RunQuery


@click.command("search")
@click.argument("text", nargs=-1, required=True)
@run_filters(default_limit=20)
@json_option
def command(text: tuple[str, ...], query: RunQuery, as_json: bool) -> None:
    """Find the runs that hold every word of TEXT.

    Inputs, outputs and errors are searched. Keep a phrase together with double quotes inside single
    ones: '"refund policy"'.
    """
    hits = open_with_progress().search(" ".join(text), query)
    if as_json:
        for hit in hits:
            print_json(summary_view(hit.run) | {"snippets": hit.snippets})
    elif hits:
        from backtrail.terminal.page import print_page
        from backtrail.terminal.search import hits_page

        print_page(lambda width: hits_page(hits, width))
        if len(hits) == query.limit:
            say(f"these are the newest {len(hits):,}. Add --limit 0 for all.")
    else:
        say("no run matches.")

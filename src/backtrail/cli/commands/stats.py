import sys
from typing import get_args

import click
from msgspec import to_builtins

from backtrail.analysis.stats_model import Grouping
from backtrail.analysis.stats_slo import why_unknown
from backtrail.cli.common import json_option, print_json, say
from backtrail.cli.filters import run_filters
from backtrail.cli.housekeeping import open_with_progress
from backtrail.errors import NoVerdictError
from backtrail.store.base import RunQuery

_OVERVIEW: tuple[Grouping, ...] = ("tool", "model")


@click.command("stats")
@click.option(
    "--by", type=click.Choice(get_args(Grouping), case_sensitive=False), help="One row for each of these."
)
@click.option(
    "--slo",
    "slos",
    multiple=True,
    metavar="EXPR",
    help="Exit 1 unless this holds, as in 'p95<2s', 'cost<0.05' or 'success>=99%'. Repeatable.",
)
@run_filters(default_limit=None)
@json_option
def command(query: RunQuery, by: Grouping | None, slos: tuple[str, ...], as_json: bool) -> None:
    """Rates, percentiles, cost and drift over many runs."""
    stats = open_with_progress().stats(query, [by] if by else _OVERVIEW, slos=slos or None, drift=not by)
    if as_json and by:
        for group in stats.call_groups.get(by) or stats.run_groups.get(by, []):
            print_json({by: group.key, **to_builtins(group)})
    elif as_json:
        figures = to_builtins(stats)
        overall = {
            name: value for name, value in figures.pop("overall").items() if name not in ("key", "filter")
        }
        calls = {f"{grouping}s": groups for grouping, groups in figures.pop("call_groups").items()}
        del figures["run_groups"]
        print_json(overall | calls | figures)
    elif stats.overall.runs:
        from backtrail.terminal.page import print_page
        from backtrail.terminal.stats import stats_page

        print_page(lambda width: stats_page(stats, by, width))
    else:
        say("no run matches. List the runs with `backtrail ls`.")
    # The objectives in the settings are shown. Only those that were asked for decide the exit code.
    if slos and (broken := [objective.slo for objective in stats.slos if objective.met is False]):
        say(f"broken: {', '.join(broken)}")
        sys.exit(1)
    if slos and (unknown := [objective for objective in stats.slos if objective.met is None]):
        raise NoVerdictError(" ".join(f"Cannot check {o.slo}: {why_unknown(stats, o)}." for o in unknown))

import click
from msgspec import to_builtins

from backtrail.cli.common import json_option, print_json, say
from backtrail.cli.housekeeping import confirm, dry_run_option, open_with_progress, yes_option


@click.command("prune")
@click.option("--cold-after", "cold_after_days", type=float, metavar="DAYS", help="Age for cold storage.")
@click.option("--delete-after", "delete_after_days", type=float, metavar="DAYS", help="Time kept there.")
@click.option("--max-mb", "max_store_mb", type=int, metavar="MB", help="Also delete until this is met.")
@dry_run_option
@yes_option
@json_option
def command(dry_run: bool, yes: bool, as_json: bool, **policy: float | None) -> None:
    """Move old runs to cold storage, and delete older ones.

    By default a run goes cold after 7 days and is deleted 30 days later. Failed, unhealthy, scored,
    pinned and forked runs are kept.
    """
    from backtrail.terminal.prune import describe_outcome, describe_plan
    from backtrail.workspace import retention

    workspace = open_with_progress(**policy)
    result = retention.plan(workspace)
    has_work = bool(result.cold or result.expired or result.over_cap)
    if not as_json or (has_work and not (yes or dry_run)):
        click.echo(describe_plan(result, workspace.settings), err=as_json)
    if not dry_run:
        if has_work and not (yes or confirm("Go ahead?")):
            say("nothing was changed.")
            return
        result = retention.prune(workspace, result)
        if has_work and not as_json:
            click.echo(describe_outcome(result))
        if (cap := workspace.settings.max_store_mb) and (result.bytes_after or 0) > cap * 2**20:
            say(f"the store is still over {cap:,} MB, in runs that only `backtrail rm` removes.")
    if as_json:
        print_json({"dry_run": dry_run, **to_builtins(result)})

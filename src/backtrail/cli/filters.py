"""The options that choose runs, for every command that reads many."""

import functools
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, get_args

import click

from backtrail.errors import BacktrailError
from backtrail.model.findings import Health
from backtrail.model.moments import parse_moment
from backtrail.model.run import Origin, RunStatus
from backtrail.store.base import RunQuery, StatusFilter

Command = Callable[..., None]

_STATUS_HELP = f"Only runs that are {', '.join(get_args(RunStatus))}, successful or unsuccessful."


def _read_time(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_moment(text, datetime.now(), end=option.name == "until")
    except BacktrailError as error:
        raise click.BadParameter(str(error)) from None


def _one_of(literal: Any) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


_OPTIONS = (
    click.option("--name", metavar="NAME", help="Only runs with this name."),
    click.option("--status", type=_one_of(StatusFilter), metavar="STATUS", help=_STATUS_HELP),
    click.option("--health", type=_one_of(Health), help="Only runs judged so."),
    click.option("--finding", metavar="KIND", help="Only runs with a finding of this kind, such as loop."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only runs with this tag. Repeatable."),
    click.option("--session", "session_id", metavar="ID", help="Only the runs of this session."),
    click.option("--user", "user_id", metavar="ID", help="Only the runs of this user."),
    click.option("--tool", metavar="NAME", help="Only runs that called this tool."),
    click.option("--model", metavar="NAME", help="Only runs that called this model."),
    click.option("--error", "error_type", metavar="TYPE", help="Only runs with an error of this type."),
    click.option("--prompt", "prompt_hash", metavar="HASH", help="Only runs with this system prompt."),
    click.option("--schema", "schema_hash", metavar="HASH", help="Only runs with these tool schemas."),
    click.option("--origin", type=_one_of(Origin), help="Only runs made this way. Replays show only here."),
    click.option("--since", callback=_read_time, metavar="WHEN", help="From 2h, 7d, yesterday or a date on."),
    click.option("--until", callback=_read_time, metavar="WHEN", help="Up to this time; a day is included."),
)
_GROUP_FIELDS = {"prompt": "prompt_hash", "name": "name", "model": "model", "session": "session_id"}


def run_filters(*, default_limit: int | None) -> Callable[[Command], Command]:
    """Add the filters and `--limit` to a command, which receives them as `query: RunQuery`."""
    limit_option = click.option(
        "--limit",
        "-n",
        type=click.IntRange(0, 2**31),
        default=default_limit,
        show_default=True,
        metavar="N",
        help="At most this many runs, newest first; 0 for all.",
    )

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_query(*, limit: int | None, **options: Any) -> None:
            filters = {field: options.pop(field) for field in RunQuery.__struct_fields__ if field in options}
            query = RunQuery(limit=limit or None, **filters)
            if query.since is not None and query.until is not None and query.since > query.until:
                raise click.UsageError("--since is later than --until, so no run can match.")
            command(query=query, **options)

        decorated: Command = with_query
        for option in reversed((*_OPTIONS, limit_option)):
            decorated = option(decorated)
        return decorated

    return decorate


def group_query(selector: str) -> RunQuery | None:
    """The runs that a selector such as `tag:tuned,name:planner` names, or `None` for other text."""
    # Two letters at least, since one is a drive on Windows.
    if not re.match(r"[a-z]{2,}[:=：]", selector, re.IGNORECASE):
        return None
    query = RunQuery(limit=None)
    for part in re.split(r",\s*(?=[A-Za-z]{2,}[:=：])", selector):
        kind, value = re.split(r"[:=：]\s*", part, maxsplit=1)
        match kind.lower():
            case "tag":
                query.tags = [*query.tags, value]
            case "experiment":
                query.metadata = {"experiment": value}
            case known if known in _GROUP_FIELDS:
                setattr(query, _GROUP_FIELDS[known], value)
            case _:
                kinds = ", ".join(f"{name}:" for name in ("tag", "experiment", *_GROUP_FIELDS))
                raise BacktrailError(
                    f"{selector} is no file and no group. A group starts with one of {kinds}"
                )
    return query

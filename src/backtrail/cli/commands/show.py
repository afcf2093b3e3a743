import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from backtrail.analysis import views
from backtrail.cli.common import json_option, open_workspace, print_json, run_argument
from backtrail.cli.reading import each_run
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Run

if TYPE_CHECKING:
    from backtrail.terminal.text import Line
    from backtrail.workspace import Workspace

View = Literal["run", "transcript", "events"] | int
"""What to show. A number is that step."""

_POLL_S = 0.25


@click.command("show")
@run_argument
@click.option("--step", type=int, metavar="N", help="One step in full: its request, result and attempts.")
@click.option("--transcript", is_flag=True, help="The conversation, as thoughts, actions and results.")
@click.option("--events", is_flag=True, help="The raw events.")
@click.option("--follow", "-f", is_flag=True, help="Print what happens until the run ends.")
@json_option
def command(ref: str, step: int | None, transcript: bool, events: bool, follow: bool, as_json: bool) -> None:
    """Show what happened in a run.

    RUN is an id prefix, last (the default), last~1, or a file.
    """
    if (step is not None) + transcript + events > 1:
        raise click.UsageError("Choose one of --step, --transcript and --events.")
    if follow and step is not None:
        raise click.UsageError("--follow shows a whole run, so it does not go with --step.")
    view: View = step if step is not None else "transcript" if transcript else "events" if events else "run"
    workspace = open_workspace()
    for run in each_run(workspace, ref, as_json=as_json):
        if follow and run.status == "running" and not os.path.isfile(ref):
            (_follow_json if as_json else _follow)(_snapshots(workspace, run), view)
        elif as_json:
            _print_objects(_objects(run, view))
        else:
            _print(run, view)


def _objects(run: Run, view: View) -> Iterable[Any]:
    match view:
        case "run":
            return [views.run_view(run)]
        case "events":
            return run.events
        case "transcript":
            from backtrail.analysis.transcript import transcript

            return [views.run_outline(run) | {"transcript": transcript(run)}]
    return [{"run_id": run.id, **views.step_detail(numbered_step(run, view))}]


def _print_objects(objects: Iterable[Any]) -> None:
    for value in objects:
        print_json(value)
    sys.stdout.flush()


def _print(run: Run, view: View) -> None:
    from backtrail.terminal.page import print_page

    print_page(lambda width: _lines(run, view, width))


def _lines(run: Run, view: View, width: int) -> Iterable["Line"]:
    from backtrail.terminal import events, show, step, transcript

    match view:
        case "run":
            return show.run_lines(run, width)
        case "events":
            return events.event_lines(run, run.events, width)
        case "transcript":
            return transcript.transcript_lines(run, width)
    return step.step_lines(run, numbered_step(run, view), width)


def _snapshots(workspace: "Workspace", run: Run) -> Iterator[Run]:
    """The run each time that it has grown, until it ends."""
    yield run
    pause_s = _POLL_S
    while run.status == "running":
        time.sleep(pause_s)
        started = time.monotonic()
        known, run = len(run.events), workspace.get(run.id)
        # A long run takes a while to read, and watching it should not slow the program.
        pause_s = max(_POLL_S, 4 * (time.monotonic() - started))
        if len(run.events) != known:
            yield run


def _follow_json(snapshots: Iterator[Run], view: View) -> None:
    from backtrail.analysis.news import News

    news = News()
    for run in snapshots:
        if view == "run":
            _print_objects(map(views.step_view, news.steps(run)))
        else:
            _print_objects(news.events(run) if view == "events" else news.entries(run))
    if view == "run":
        _print_objects([views.run_outline(run)])


def _follow(snapshots: Iterator[Run], view: View) -> None:
    from backtrail.terminal.follow import follow

    follow(snapshots, str(view))

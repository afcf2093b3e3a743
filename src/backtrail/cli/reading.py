"""The runs of a command that prints each in turn."""

import gc
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from backtrail.model.run import Run

if TYPE_CHECKING:
    from backtrail.workspace import Workspace


def each_run(workspace: "Workspace", ref: str, *, as_json: bool) -> Iterator[Run]:
    """The runs that `ref` names, with a gap between what is printed for them.

    A long run is millions of objects with no cycle among them. The collector is kept from walking them, and
    the last run is left to the exit: together that saves a tenth of the command's time.
    """
    runs = workspace.load_all(ref)
    latest: list[object] = []
    while (run := _frozen(runs)) is not None:
        if latest and not as_json:
            click.echo("\n")
        # A cycle, which outlives this function.
        latest[:] = latest, run
        yield run


def _frozen(runs: Iterator[Run]) -> Run | None:
    gc.disable()
    try:
        return next(runs, None)
    finally:
        gc.freeze()
        gc.enable()

"""Stores what was read from a file, a few megabytes at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from backtrail.assemble import assemble
from backtrail.formats.intake import MALFORMED
from backtrail.formats.reading import Batch
from backtrail.model.events import Event
from backtrail.workspace import RunNotFoundError, Workspace

Outcome = Literal["new", "extended", "known"]

_COMMIT_BYTES = 8 * 2**20
_BYTES_PER_EVENT = 300


def store_batches(
    workspace: Workspace, batches: Iterable[Batch], on_problem: Callable[[str], None]
) -> dict[str, Outcome]:
    """What became of each run, by its id."""
    outcomes: dict[str, Outcome] = {}

    def admitted() -> Iterator[list[Event]]:
        for batch in batches:
            run_id = batch.events[0].run_id
            if batch.verbatim and (cause := _why_not_a_run(batch.events)):
                on_problem(f"Skipped run {run_id}: its events are malformed ({cause}).")
                continue
            outcomes.setdefault(run_id, "known")
            if not (batch.verbatim and _began_here(workspace, run_id)):
                yield batch.events

    for events in _commits(admitted()):
        added = workspace.add(events)
        outcomes |= {event.run_id: "extended" for event in added.events if outcomes[event.run_id] == "known"}
        outcomes |= dict.fromkeys(added.new_run_ids, "new")
    return outcomes


def _why_not_a_run(events: list[Event]) -> str | None:
    try:
        assemble(events)
    except MALFORMED as error:
        return f"{type(error).__name__}: {error}"
    return None


def _began_here(workspace: Workspace, run_id: str) -> bool:
    """A file may not change the run that it was exported from, nor one whose id it has taken."""
    try:
        starts = [event for event in workspace.events(run_id) if event.type == "run.start"]
    except RunNotFoundError:
        return False
    return any(start.attrs.get("origin") != "imported" for start in starts)


def _commits(batches: Iterable[list[Event]]) -> Iterator[list[Event]]:
    events: list[Event] = []
    size = 0
    for batch in batches:
        events += batch
        size += sum(len(event.body) + _BYTES_PER_EVENT for event in batch)
        if size > _COMMIT_BYTES:
            yield events
            events, size = [], 0
    if events:
        yield events

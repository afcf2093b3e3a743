"""From stored segments to a priced `Run`."""

from collections.abc import Callable, Sequence
from typing import get_args

from backtrail.errors import BacktrailError
from backtrail.model.events import Event
from backtrail.model.formatting import count
from backtrail.model.run import Run, RunStatus
from backtrail.settings import Settings
from backtrail.store.segments import Stored, events_of


class UnreadableRunError(BacktrailError):
    """Events that are well formed one by one, and make no run together."""


def read_events(segments: Sequence[Stored], warn: Callable[[str], None]) -> list[Event]:
    events, damaged = events_of(segments)
    if damaged:
        warn(f"run {segments[0].run_id} has {count(damaged, 'damaged line')}. The rest of it is whole.")
    return events


def build(events: Sequence[Event], settings: Settings) -> Run:
    from backtrail.analysis.pricing import price_run
    from backtrail.assemble import assemble

    try:
        run = assemble(events)
        if run.status not in get_args(RunStatus):
            raise ValueError("no such status")
        price_run(run, settings)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        # Events can come from any file or sender.
        subject = f"Run {events[0].run_id}" if events else "A run"
        raise UnreadableRunError(f"{subject} has events that make no sense together ({error!r}).") from error
    return run

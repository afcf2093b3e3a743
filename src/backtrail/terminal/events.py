"""A run's events, as the journal holds them."""

from collections.abc import Iterable, Iterator

from backtrail.analysis.happenings import WARNINGS, labels
from backtrail.model.events import NO_BODY, Event
from backtrail.model.run import Run
from backtrail.terminal.lines import GAP, cut, fit, hanging, width_of
from backtrail.terminal.text import Line, marked

_TYPE_WIDTH = len("circuit.half_open")


def event_lines(run: Run, events: Iterable[Event], width: int) -> Iterator[Line]:
    """Labels and metrics wrap. A body is cut to one line: `--json` has all of it."""
    numbers = {step.id: str(step.number) for step in run.steps}
    number_width = len(str(len(run.steps)))
    for event in events:
        style = "bad" if event.type.endswith(".error") else "warn" if event.type in WARNINGS else "heading"
        lead = [
            ("" if run.started_at is None else f"{event.ts - run.started_at:8.3f}s  ", "muted"),
            (numbers.get(event.span_id, "").rjust(number_width) + " " * GAP, "muted"),
            *fit(
                marked(event.type.replace("\n", " "), style),
                min(max(_TYPE_WIDTH, len(event.type)), width // 3),
            ),
            (" " * GAP, ""),
        ]
        if said := labels(event.attrs | event.metrics):
            yield from hanging(lead, marked(said), width)
            lead = [(" " * width_of(lead), "")]
        if event.body != NO_BODY:
            start = bytes(memoryview(event.body)[: width * 4]).decode(errors="ignore")
            yield lead + cut(marked(" ".join(start.split()), "muted"), width - width_of(lead))
        elif not said:
            yield lead

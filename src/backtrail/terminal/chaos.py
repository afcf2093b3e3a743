"""The table of a chaos test: a row for each step, and a column for each fault."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from backtrail.model.formatting import count, excerpt, short_id
from backtrail.model.run import Run
from backtrail.terminal.lines import GAP, fit, hanging, joined, paragraphs, width_of, wrap
from backtrail.terminal.text import Line, marked

if TYPE_CHECKING:
    from backtrail.replay.chaos import ChaosReport, Trial

_OUTCOMES = {
    "recovered": ("recovered", "good", "got the result after all"),
    "degraded": ("degraded", "warn", "fell back, or went on without the result"),
    "crashed": ("crashed", "bad", "ended in an error"),
    "bad_data": ("bad data", "bad", "carried on with the damaged result"),
    "left": ("left", "muted", "left the recording: only a live model can say what follows"),
}
_VERDICTS = {"resilient": "good", "fragile": "bad", "undecided": "warn"}
_CELL = 9
_MAX_DETAILS = 8


def chaos_lines(run: Run, report: "ChaosReport", width: int) -> Iterator[Line]:
    title: list[Line] = [
        marked(f"chaos of {short_id(run.id)} {run.name}", "heading"),
        [(count(len(report.trials), "trial"), "")],
        [(report.verdict, _VERDICTS[report.verdict])],
    ]
    return paragraphs(
        wrap(joined(title), width), _table(report, width), _legend(report, width), _weak_spots(report, width)
    )


def _table(report: "ChaosReport", width: int) -> Iterator[Line]:
    digits = len(str(report.trials[-1].step))
    longest = max(width_of(marked(excerpt(trial.name))) for trial in report.trials)
    room = max(12, min(digits + 1 + longest, width - len(report.faults) * (_CELL + GAP)))

    def row(first: Line, cells: list[Line]) -> Line:
        return joined([fit(first, room), *(fit(cell, _CELL) for cell in cells)], " " * GAP)

    yield row([("step", "muted")], [[(fault, "muted")] for fault in report.faults])
    for (step, name), trials in groupby(report.trials, lambda trial: (trial.step, trial.name)):
        cells = {trial.fault: _OUTCOMES[trial.outcome][:2] for trial in trials}
        label = [(f"{step:>{digits}} ", "muted"), *marked(excerpt(name))]
        yield row(label, [[cells.get(fault, ("-", "muted"))] for fault in report.faults])


def _legend(report: "ChaosReport", width: int) -> Iterator[Line]:
    for outcome, (word, style, meaning) in _OUTCOMES.items():
        if times := report.counts.get(outcome):  # type: ignore[call-overload]
            yield from hanging([(f"{times:>3} {word:<{_CELL + GAP}}", style)], [(meaning, "muted")], width)


def _weak_spots(report: "ChaosReport", width: int) -> Iterator[Line]:
    """One example for each name and outcome, with the trial to look at."""
    alike: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in report.trials:
        if trial.outcome in ("crashed", "bad_data"):
            alike[trial.name, trial.outcome].append(trial)
    for first, *_ in list(alike.values())[:_MAX_DETAILS]:
        detail = marked(f"step {first.step}, {first.fault}: {excerpt(first.detail, 160)}")
        yield from hanging([(f"{short_id(first.run)}  ", "id")], detail, width)
    if alike:
        example = short_id(next(iter(alike.values()))[0].run)
        yield []
        yield [("Next: ", "muted"), (f"backtrail show {example}", "command")]

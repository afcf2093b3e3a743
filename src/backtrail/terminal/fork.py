"""What came of a fork. It goes to standard error: standard output belongs to the program."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.text import Text

from backtrail.model import formatting
from backtrail.model.formatting import count, percent, short_id
from backtrail.model.run import Run
from backtrail.terminal.console import stderr_console
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.replay import Rows, effect_rows, print_details, say
from backtrail.terminal.style import next_step, status
from backtrail.terminal.text import one_line

if TYPE_CHECKING:
    from backtrail.replay.grading import ForkReport

_SAMPLES_LISTED = 20


def print_fork(run: Run, report: "ForkReport", *, retry: str | None, is_edited: bool) -> None:
    """`retry` is the command that would get past a stop."""
    console, samples = stderr_console(), report.samples
    opening = f"fork of {short_id(run.id)} at step {report.step}: "
    say(
        console,
        Text.assemble(opening, status(report.verdict), f", {spending(report.live_calls, report.cost_usd)}."),
    )
    if len(samples) == 1:
        answer = None if samples[0].answer is None else one_line(samples[0].answer)
        rows: Rows = [("served", count(samples[0].served, "step")), ("answer", answer)]
        print_details(console, [samples[0].message], [*rows, *effect_rows(samples[0].effects)])
    else:
        columns = [Column(""), Column("run"), Column("result"), Column("answer", shrink_to=20)]
        lines: list[list[Cell]] = [
            [
                " ",
                short_id(s.run or ""),
                status(s.grade),
                one_line(s.message if s.answer is None else s.answer),
            ]
            for s in samples[:_SAMPLES_LISTED]
        ]
        console.print(Listing(columns, lines))
        print_details(console, _summary(report), effect_rows(report.effects), advice(report.tools_to_allow))
    made = (sample for sample in samples if sample.run)
    telling = min(
        made, key=lambda sample: (sample.grade != "passed", sample.grade == "stopped"), default=None
    )
    best = telling.run if telling else None
    if retry and not report.passed:
        console.print(next_step(retry), soft_wrap=True)
    elif best and run.origin != "imported":
        pin = [f"backtrail pin {short_id(best)}"] if report.passed and not is_edited else []
        console.print(next_step(f"backtrail diff {short_id(run.id)} {short_id(best)}", *pin))
        if report.passed and is_edited:
            console.print(
                "To keep it, make the fix in your code, fork with no edit, and pin that.", style="muted"
            )


def spending(live_calls: int, cost_usd: float | None) -> str:
    cost = "cost unknown" if cost_usd is None else formatting.cost(cost_usd)
    return f"{count(live_calls, 'live model call')}, {cost}"


def spread(interval: tuple[float, float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def advice(tools_to_allow: list[str]) -> list[str]:
    if not tools_to_allow:
        return []
    return [f"To let unrecorded tool calls run for real, add --live-tools={','.join(tools_to_allow)}"]


def _summary(report: "ForkReport") -> list[str]:
    lines = []
    if report.interval:
        graded = report.passed + report.failed
        rate = f"{percent(report.pass_rate)} (95% interval {spread(report.interval)})"
        lines.append(f"{report.passed} of {graded} passed: {rate}.")
    if stops := Counter(sample.message for sample in report.samples if sample.grade == "stopped"):
        lines.append(f"{report.stopped} stopped, neither a pass nor a failure. {stops.most_common(1)[0][0]}")
    return lines

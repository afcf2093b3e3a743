"""The pass rate at each turn that a bisect tried, and its verdict."""

from typing import TYPE_CHECKING

from rich.text import Text

from backtrail.model.formatting import percent, short_id
from backtrail.model.run import Run, Step
from backtrail.terminal.console import stdout_console
from backtrail.terminal.fork import advice, spending, spread
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.style import heading, next_step, status
from backtrail.terminal.text import one_line

if TYPE_CHECKING:
    from backtrail.replay.bisecting import BisectReport, Point

_BAR_CELLS = 10
_COLUMNS = [
    Column("turn", right=True),
    Column("step", right=True),
    Column("passed", right=True),
    Column("rate", right=True),
    Column("", optional=2),
    Column("95% interval", optional=1),
    Column("stopped", right=True),
    Column("recorded reply", shrink_to=14, optional=3),
]


def print_bisect(run: Run, report: "BisectReport") -> None:
    console = stdout_console()
    console.print(heading(f"Forks of {short_id(run.id)}", spending(report.live_calls, report.cost_usd)))
    console.print(
        Listing(_COLUMNS, [_row(point, run.steps[point.step - 1], report) for point in report.points])
    )
    likeliest = max(report.points, key=lambda point: point.chance)
    sure = f"Confidence {percent(report.confidence)}."
    if report.step is None:
        sure = f"The likeliest is turn {likeliest.turn}, at {percent(report.confidence)}." * (
            report.confidence > 0.3
        )
    console.print()
    console.print(
        Text.assemble(status(report.verdict), ": ", one_line(f"{report.message} {sure}".strip(), 600))
    )
    for line in advice(report.tools_to_allow):
        console.print(line)
    if report.step and run.origin != "imported":
        ref = short_id(run.id)
        console.print(
            next_step(
                f"backtrail show {ref} --step {report.step}", f"backtrail fork {ref} --at {report.step}"
            )
        )


def _row(point: "Point", step: Step, report: "BisectReport") -> list[Cell]:
    filled = round((point.pass_rate or 0) * _BAR_CELLS)
    bar = [("█" * filled, "good"), ("░" * (_BAR_CELLS - filled), "muted")]
    return [
        [("→ " * (point.step == report.step) + str(point.turn), "bad" * (point.step == report.step))],
        str(point.step),
        f"{point.passed}/{point.passed + point.failed}",
        "" if point.pass_rate is None else percent(point.pass_rate),
        "" if point.pass_rate is None else bar,
        spread(point.interval) if point.interval else "",
        str(point.stopped or ""),
        one_line(_said(step), 60),
    ]


def _said(step: Step) -> str:
    if step.reply is None:
        return ""
    calls = ", ".join(
        f"{call.name}({one_line(call.arguments).plain})" for call in step.reply.message.tool_calls
    )
    return calls or step.reply.message.text

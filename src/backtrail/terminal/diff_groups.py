"""Two groups of runs side by side."""

from collections.abc import Iterator

from backtrail.analysis.diff.groups import MIN_RUNS, Comparison, GroupDiff
from backtrail.model.formatting import count, percent, signed
from backtrail.terminal.diff import FORMS
from backtrail.terminal.lines import hanging, paragraphs, wrap
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.text import Line, marked

_COLUMNS = (
    Column("per run", shrink_to=11),
    Column("A", right=True),
    Column("B", right=True),
    Column("change", right=True, optional=1),
    Column("interval", right=True),
    Column("B is"),
    Column("runs", optional=2),
)


def group_lines(name_a: str, name_b: str, diff: GroupDiff, width: int) -> Iterator[Line]:
    sides = [
        line
        for side, name, runs in (("A  ", name_a, diff.runs_a), ("B  ", name_b, diff.runs_b))
        for line in hanging([(side, "heading")], [*marked(name), (f"  {count(runs, 'run')}", "muted")], width)
    ]
    rows = [_row(measure, diff) for measure in diff.measures]
    return paragraphs(sides, Listing(_COLUMNS, rows).lines(width), wrap(_conclusion(diff), width))


def _row(measure: Comparison, diff: GroupDiff) -> list[Cell]:
    form = FORMS[measure.unit]
    partly_known = (measure.runs_a, measure.runs_b) != (diff.runs_a, diff.runs_b)
    is_clear = measure.verdict in ("higher", "lower")
    otherwise = "the same" if measure.low == measure.high == 0 else "unclear"
    return [
        marked(measure.name),
        form(measure.a),
        form(measure.b),
        signed(measure.change, form) if measure.change else "",
        "" if measure.low is None else f"{signed(measure.low, form)} to {signed(measure.high, form)}",
        [(measure.verdict, "heading")] if is_clear else [(otherwise, "muted")],
        f"{measure.runs_a:,} and {measure.runs_b:,}" if partly_known else "",
    ]


def _conclusion(diff: GroupDiff) -> Line:
    clear = [f"{m.name} is {m.verdict}" for m in diff.measures if m.verdict in ("higher", "lower")]
    verdict = f"In B, {', '.join(clear)}." if clear else "No clear difference."
    if min(diff.runs_a, diff.runs_b) < MIN_RUNS:
        notes = f"\nEach group needs at least {MIN_RUNS} runs for an interval."
    else:
        notes = f"\nThe intervals hold together with {percent(diff.confidence)} confidence."
    if diff.left_out:
        notes += f"\nLeft out: {count(diff.left_out, 'run')} in both groups or still running."
    return [*marked(verdict, "heading"), (notes, "muted")]

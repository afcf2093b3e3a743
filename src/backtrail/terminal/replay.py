"""The verdict of a replay. It goes to standard error: standard output belongs to the program."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from backtrail.analysis.diff.words import diff_words
from backtrail.model.formatting import count, short_id
from backtrail.model.run import Run
from backtrail.terminal.console import stderr_console
from backtrail.terminal.style import fields, next_step, status
from backtrail.terminal.text import user_text

if TYPE_CHECKING:
    from backtrail.replay.aftermath import Effects
    from backtrail.replay.difference import Difference
    from backtrail.replay.verdict import Verdict

Rows = list[tuple[str, RenderableType | None]]

_LISTED = 8
_FORGIVEN = {"time": "timestamp", "uuid": "UUID", "stand-in": "redacted value"}


def print_verdict(run: Run, verdict: "Verdict") -> None:
    console = stderr_console()
    where = f" at step {verdict.step}" if verdict.step and verdict.verdict != "faithful" else ""
    served = f", {verdict.served:,} of {count(len(run.steps), 'step')} served"
    if verdict.verdict == "faithful" and (blocked := verdict.effects.blocked):
        served += f", but with {count(len(blocked), 'connection')} blocked"
    elif verdict.verdict == "faithful" and verdict.difference:
        served += ", but its output differs"
    say(
        console, Text.assemble(f"replay of {short_id(run.id)}: ", status(verdict.verdict), where, served, ".")
    )
    forgiven = Counter(_FORGIVEN.get(pair.reason, pair.reason) for pair in verdict.forgiven)
    rows: Rows = [
        ("code", f"{verdict.code}  {verdict.source or ''}" if verdict.code else None),
        *difference_rows(verdict.difference),
        ("forgiven", ", ".join(count(times, reason) for reason, times in forgiven.items()) or None),
        *effect_rows(verdict.effects),
    ]
    print_details(console, [verdict.message], rows, verdict.hints)
    if (
        verdict.verdict == "diverged"
        and verdict.step
        and verdict.step <= len(run.steps)
        and run.origin != "imported"
    ):
        console.print(next_step(f"backtrail fork {short_id(run.id)} --at {verdict.step}"))


def say(console: Console, line: Text) -> None:
    console.print(Text.assemble("backtrail: ", line), soft_wrap=True)


def print_details(console: Console, before: Sequence[str], rows: Rows, after: Sequence[str] = ()) -> None:
    for sentence in filter(None, before):
        console.print(f"  {sentence}", soft_wrap=True)
    if any(value is not None for _, value in rows):
        for segments in console.render_lines(Padding(fields(rows), (0, 0, 0, 2))):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            console.print(line, soft_wrap=True)
    for sentence in after:
        console.print(f"  {sentence}", soft_wrap=True)


def difference_rows(difference: "Difference | None") -> Rows:
    if difference is None:
        return []
    pieces = diff_words(difference.recorded or "", difference.live or "")

    def side(text: str | None, change: str) -> Text:
        if text is None:
            return Text("(nothing)", "muted")
        shown = (piece for piece in pieces if piece.op in ("same", change))
        return Text().join(user_text(piece.text, change if piece.op == change else "") for piece in shown)

    return [
        ("in", difference.path or None),
        ("recorded", side(difference.recorded, "removed")),
        ("now", side(difference.live, "added")),
    ]


def effect_rows(effects: "Effects") -> Rows:
    lists = {
        "ran live": effects.live_tools,
        "wrote": effects.files,
        "started": effects.processes,
        "unguarded": effects.unguarded,
        "connected": effects.connections,
        "blocked": effects.blocked,
    }
    return [(label, _some(items)) for label, items in lists.items() if items]


def _some(items: list[str]) -> str:
    return "\n".join(items[:_LISTED]) + f"\nand {len(items) - _LISTED} more" * (len(items) > _LISTED)

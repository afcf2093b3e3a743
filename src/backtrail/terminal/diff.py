"""Two runs side by side."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from backtrail.analysis.diff.runs import Figure, RunDiff, State, StepDiff, Unit
from backtrail.analysis.diff.setup import Setting
from backtrail.analysis.diff.words import Change, Piece, abridged, diff_words
from backtrail.analysis.waterfall import detail_of
from backtrail.model import formatting
from backtrail.model.formatting import count
from backtrail.model.run import Run
from backtrail.terminal.lines import cut, hanging, joined, paragraphs, wrap
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.show import name_line
from backtrail.terminal.text import Line, changed_words, marked

FORMS: dict[Unit, Callable[[float | None], str]] = {
    "ms": formatting.duration,
    "tokens": formatting.tokens,
    "usd": formatting.cost,
    "count": formatting.number,
    "rate": formatting.percent,
}
_SHOWN_STEPS = 10
_SHOWN_CHANGES = 8
_SHOWN_LENGTH = 400
_INDENT = [("  ", "")]
_STATES: dict[State, tuple[str, str]] = {
    "changed": ("changed", "warn"),
    "moved": ("moved", "warn"),
    "removed": ("only in A", "removed"),
    "added": ("only in B", "added"),
    "incidental": ("alike but for UUIDs or times", "muted"),
}


def diff_lines(a: Run, b: Run, diff: RunDiff, width: int, *, everything: bool = False) -> Iterator[Line]:
    """Long changes are cut, and late ones left out, unless `everything` is asked for."""
    sides = [
        line
        for side, run in (("A  ", a), ("B  ", b))
        for line in hanging([(side, "heading")], name_line(run), width)
    ]
    findings = [
        (marked(found.kind), str(found.a), str(found.b), _trend(found.a, found.b)) for found in diff.findings
    ]
    differing = [step for step in diff.steps if step.is_real or (everything and step.state != "same")]
    shown = differing if everything else differing[:_SHOWN_STEPS]
    more = f"… and {count(len(differing) - len(shown), 'more step')}. Add --all to see them."
    return paragraphs(
        sides,
        _section("Setup", [_setting_change(setting) for setting in diff.setup], width, everything=True),
        _section("Input", diff.input, width, everything),
        wrap(_tally(diff), width),
        *(_step(a, b, step, step is diff.first_difference, width, everything) for step in shown),
        wrap([(more, "muted")], width) if len(shown) < len(differing) else (),
        _section("Outcome", diff.outcome, width, everything),
        _totals(diff.totals).lines(width),
        _tools(diff).lines(width),
        Listing(
            [Column("finding"), Column("A", right=True), Column("B", right=True), Column("")], findings
        ).lines(width),
    )


def _setting_change(setting: Setting) -> Change:
    before, after = setting.a or "none", setting.b or "none"
    if " " in before + after:
        return Change(setting.name, diff_words(before, after))
    return Change(setting.name, [Piece("removed", before), Piece("added", after)])


def _tally(diff: RunDiff) -> Line:
    states = Counter(step.state for step in diff.steps)
    parts = [f"{states['same']:,} the same"]
    parts += [f"{states[state]:,} {word}" for state, (word, _) in _STATES.items() if state in states]
    verdict = "Steps  " if diff.first_difference else "No real difference in the steps  "
    caveat = (
        "" if diff.whole_content else "\nNot all content was recorded, and only what was kept is compared."
    )
    return [(verdict, "heading"), (", ".join(parts), ""), (caveat, "warn")]


def _step(a: Run, b: Run, step: StepDiff, first: bool, width: int, everything: bool) -> Iterator[Line]:
    numbers = f"{step.a} in A, {step.b} in B" if step.a and step.b and step.a != step.b else step.a or step.b
    parts = [
        [(f"{'First difference: step' if first else 'Step'} {numbers}", "heading")],
        marked(formatting.excerpt(step.name), step.kind),
        [_STATES[step.state]],
    ]
    yield from wrap(joined(parts, "  "), width)
    if step.changes:
        yield from _changes(step.changes, width, everything)
    elif detail := detail_of(a.steps[step.a - 1] if step.a else b.steps[(step.b or 0) - 1]):
        yield cut(_INDENT + marked(detail, "muted"), width)


def _section(name: str, changes: list[Change], width: int, everything: bool) -> Iterator[Line]:
    if changes:
        yield [(name, "heading")]
        yield from _changes(changes, width, everything)


def _changes(changes: list[Change], width: int, everything: bool) -> Iterator[Line]:
    shown = changes if everything else changes[:_SHOWN_CHANGES]
    for change in shown:
        words = abridged(change.words) if everything else _shortened(abridged(change.words))
        line = [*marked(f"{change.path}: ", "muted"), *changed_words(words)]
        for index, part in enumerate(wrap(line, width - 4)):
            yield _INDENT * (2 if index else 1) + part
    if len(shown) < len(changes):
        yield [*_INDENT, (f"… and {count(len(changes) - len(shown), 'more change')}", "muted")]


def _shortened(words: list[Piece]) -> Iterator[Piece]:
    """The first changes of a long text, with their line breaks made visible."""
    room = _SHOWN_LENGTH
    for piece in words:
        if room <= 0 and piece.op == "same":
            yield Piece("same", " …")
            return
        text = piece.text[: _SHOWN_LENGTH // 2] + "…" * (len(piece.text) > _SHOWN_LENGTH // 2)
        yield Piece(piece.op, text.replace("\n", "↵"))
        room -= len(text)


def _totals(figures: Iterable[Figure]) -> Listing:
    columns = [Column("total"), *(Column(title, right=True) for title in ("A", "B", "change", ""))]
    rows = [
        (
            figure.name,
            FORMS[figure.unit](figure.a),
            FORMS[figure.unit](figure.b),
            _change(figure),
            _share(figure),
        )
        for figure in figures
        if figure.a or figure.b
    ]
    return Listing(columns, rows)


def _tools(diff: RunDiff) -> Listing:
    columns = [
        Column("tool", shrink_to=12),
        Column("calls", right=True),
        Column("retries", right=True),
        Column("errors", right=True, optional=1),
        Column("time", right=True),
        Column("change", right=True, optional=2),
    ]
    rows = [
        (marked(tool.name, "tool"), *map(_both, tool.figures), _change(tool.figures[-1]))
        for tool in diff.tools
    ]
    return Listing(columns, rows)


def _both(figure: Figure) -> str:
    if not (figure.a or figure.b):
        return ""
    return " → ".join(dict.fromkeys(map(FORMS[figure.unit], (figure.a, figure.b))))


def _change(figure: Figure) -> Cell:
    """Every total is a kind of spending, so less is better."""
    form = FORMS[figure.unit]
    if not figure.change or (figure.unit == "ms" and abs(figure.change) < 1):
        return ""
    return [(formatting.signed(figure.change, form), "good" if figure.change < 0 else "warn")]


def _share(figure: Figure) -> Cell:
    if not (figure.change and figure.a and _change(figure)) or abs(share := figure.change / figure.a) < 0.01:
        return ""
    return [(formatting.signed(share, formatting.percent), "muted")]


def _trend(before: int, after: int) -> Cell:
    return [("new", "bad")] if not before else [("gone", "good")] if not after else ""

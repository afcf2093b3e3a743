"""An evaluation's report, and the list of stored ones."""

from collections import Counter
from collections.abc import Iterator, Sequence

from backtrail.evals.figures import rates_by_tag
from backtrail.evals.model import CLASSES, CaseChange, CaseResult, Comparison, Evaluation
from backtrail.model.formatting import cost, count, duration, excerpt, local_time, percent, short_id
from backtrail.shell import command_line
from backtrail.terminal.lines import hanging, joined, labelled, paragraphs, wrap
from backtrail.terminal.listing import Column, Listing
from backtrail.terminal.text import Line, marked

_MOST_CASES = 10
_LABEL_WIDTH = 11
_VERDICTS = {"regression": ("a regression", "bad"), "improvement": ("an improvement", "good")}


def evaluation_lines(evaluation: Evaluation, width: int) -> Iterator[Line]:
    size = count(evaluation.cases, "case") + f" × {evaluation.repeat}" * (evaluation.repeat > 1)
    title = [marked(evaluation.name, "heading"), marked(evaluation.agent), marked(size)]
    return paragraphs(
        wrap(joined([*title, marked(" ".join(evaluation.faults), "warn")]), width),
        labelled(_figures(evaluation), width, _LABEL_WIDTH),
        _classes(evaluation, width),
        _failing_cases(evaluation, width),
        labelled(_changes(evaluation.comparison), width, _LABEL_WIDTH) if evaluation.comparison else [],
        [line for gate in evaluation.missed_gates for line in wrap(marked(gate, "bad"), width)],
        _next(evaluation),
    )


def evaluation_listing(evaluations: Sequence[Evaluation]) -> Listing:
    columns = [
        Column("id"),
        Column("name", shrink_to=12),
        Column("agent", shrink_to=12, optional=1),
        Column("started", optional=2),
        *(Column(title, right=True) for title in ("trials", "pass rate", "pass^k")),
    ]
    rows = (
        [
            found.id,
            found.name * (found.name != found.id),
            found.agent,
            local_time(found.started_at),
            str(found.trials) + f" of {found.cases * found.repeat}" * (not found.complete),
            percent(found.pass_rate),
            percent(found.pass_k),
        ]
        for found in evaluations
    )
    return Listing(columns, rows)


def _figures(evaluation: Evaluation) -> Iterator[tuple[str, Line]]:
    low, high = evaluation.interval.low, evaluation.interval.high
    basis = (
        f"  {evaluation.passed:,} of {evaluation.trials:,}, 95% interval {percent(low)} to {percent(high)}"
    )
    yield "pass rate", [(percent(evaluation.pass_rate), "heading"), (basis, "muted")]
    if (repeat := evaluation.repeat) > 1:
        yield (
            f"pass^{repeat}",
            [(percent(evaluation.pass_k), "heading"), ("  of cases pass every time", "muted")],
        )
    yield "flaky", marked(_some(evaluation.flaky), "warn") if evaluation.flaky else []
    by_tag = [f"{tag} {percent(rate)}" for tag, rate in rates_by_tag(evaluation.results).items()]
    yield "by tag", marked(_some(by_tag)) if by_tag else []
    yield "latency", marked(f"median {duration(evaluation.p50_ms)}, p95 {duration(evaluation.p95_ms)}")
    if (spent := evaluation.cost_usd) is not None or evaluation.unpriced_steps:
        each = f", {cost(spent / evaluation.trials)} a trial" if spent else ""
        unpriced = f"  {count(evaluation.unpriced_steps, 'model call')} with no price"
        yield "cost", [(cost(spent) + each, ""), (unpriced * bool(evaluation.unpriced_steps), "warn")]


def _classes(evaluation: Evaluation, width: int) -> Iterator[Line]:
    if evaluation.failures:
        yield [("Failures", "heading")]
    for name, trials in evaluation.failures.items():
        yield from hanging(
            [(f"{trials:>5}  ", ""), (f"{name:<19}", "bad")], [(CLASSES[name], "muted")], width
        )


def _failing_cases(evaluation: Evaluation, width: int) -> Iterator[Line]:
    failing = sorted(
        (case for case in evaluation.results if case.passes < len(case.trials)), key=lambda c: c.passes
    )
    yield from paragraphs(*(_failing_case(case, width) for case in failing[:_MOST_CASES]))
    if len(failing) > _MOST_CASES:
        yield []
        yield [(f"{len(failing) - _MOST_CASES} more cases fail. --csv FILE lists every trial.", "muted")]


def _failing_case(case: CaseResult, width: int) -> Iterator[Line]:
    tally = f"{case.passes} of {len(case.trials)} pass" * (len(case.trials) > 1)
    head = [
        marked(f"case {case.id}", "heading"),
        marked(tally, "warn"),
        marked(excerpt(case.input or "", 60)),
    ]
    yield from wrap(joined(part for part in head if any(text for text, _ in part)), width)
    failed = [trial for trial in case.trials if not trial.passed]
    for failure, times in Counter(trial.failure for trial in failed).items():
        trial = next(trial for trial in failed if trial.failure == failure)
        place = [
            marked(f"run {short_id(trial.run)}", "id"),
            marked(f"step {trial.step}") if trial.step else [],
        ]
        yield [("  ", ""), *joined([marked(f"{failure}" + f" × {times}" * (times > 1), "bad"), *place])]
        yield from hanging([("    ", "")], marked(trial.reason or ""), width)


def _changes(change: Comparison) -> Iterator[tuple[str, Line]]:
    verdict = _VERDICTS.get(change.verdict, ("within noise", ""))
    moved = f"{change.baseline}: {percent(change.before)} → {percent(change.after)}, "
    yield (
        "baseline",
        [*marked(moved), verdict, (f"  p = {change.p_value:.2g}, {count(change.cases, 'case')}", "muted")],
    )
    for label, cases in (("worse", change.worse), ("better", change.better)):
        yield label, marked(_some([_moved(case) for case in cases])) if cases else []


def _moved(case: CaseChange) -> str:
    return f"{case.id} ({percent(case.before)} → {percent(case.after)})"


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_CASES]) + f" and {len(items) - _MOST_CASES} more" * (
        len(items) > _MOST_CASES
    )


def _next(evaluation: Evaluation) -> Iterator[Line]:
    failed = (trial for case in evaluation.results for trial in case.trials if not trial.passed)
    if trial := next(failed, None):
        yield [("Next: ", "muted"), (f"backtrail why {short_id(trial.run)}", "command")]
    elif not evaluation.comparison:
        yield [
            ("After a change, add ", "muted"),
            *marked(f"--baseline {command_line(evaluation.name)}", "command"),
        ]

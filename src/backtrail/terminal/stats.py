"""Statistics of many runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from backtrail.analysis.stats_model import CallStats, ErrorStats, Group, Objective, RunStats, Spread, Stats
from backtrail.model import formatting
from backtrail.model.formatting import count
from backtrail.terminal.lines import hanging, joined, labelled, paragraphs, wrap
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.text import Line, marked, tone

_OVERVIEW_ROWS = 10
_Form = Callable[[float | None], str]


def stats_page(stats: Stats, by: str | None, width: int) -> Iterator[Line]:
    most = None if by else _OVERVIEW_ROWS
    blocks: list[Iterable[Line]] = [_headline(stats.overall, width)]
    if not by:
        blocks.append(_spreads(stats.overall).lines(width))
    for grouping, runs in stats.run_groups.items():
        blocks.append(_table(_run_columns(grouping), runs, _run_row, None, width))
    for grouping, calls in stats.call_groups.items():
        if by in (None, grouping):
            blocks.append(_table(_call_columns(grouping), calls, _call_row, most, width))
    errors = [error for error in stats.errors if by is None or by in error.filter]
    blocks.append(_table(_ERROR_COLUMNS, errors, _error_row, most, width))
    drift = (hanging([("Drift  ", "warn")], marked(found.summary), width) for found in stats.drift)
    blocks.append(line for lines in drift for line in lines)
    blocks.append(line for slo in stats.slos for line in wrap(_objective(slo), width))
    blocks.append(line for note in _notes(stats, by) for line in wrap([(note, "muted")], width))
    return paragraphs(*blocks)


def _headline(runs: RunStats, width: int) -> Iterator[Line]:
    statuses = [
        [(f"{number:,} {status}", tone(status))] for status, number in runs.statuses.items() if number
    ]
    success: Line = []
    if interval := runs.success_interval:
        bounds = f"  95% interval {_rate(interval.low)} to {_rate(interval.high)}"
        success = [(_rate(runs.success_rate), ""), (bounds, "muted")]
    spent = [_cost(runs), f"{formatting.tokens(runs.input_tokens)} tokens in"]
    spent.append(f"{formatting.tokens(runs.output_tokens)} out")
    trouble = {
        f"{runs.unhealthy:,} unhealthy": runs.unhealthy,
        count(runs.retries, "retry", "retries"): runs.retries,
        count(runs.fallbacks, "fallback"): runs.fallbacks,
        count(runs.turn_limit_hits, "turn-limit hit"): runs.turn_limit_hits,
    }
    rows = [
        ("Runs", joined([[(f"{runs.runs:,}", "")], *statuses])),
        ("Success", success),
        ("Spent", joined([(text, "")] for text in spent) if runs.llm_calls or runs.cost_usd else []),
        ("Trouble", joined([(text, "")] for text, number in trouble.items() if number)),
    ]
    return labelled(rows, width)


def _spreads(runs: RunStats) -> Listing:
    figures: list[tuple[str, Spread, _Form]] = [
        ("duration", runs.duration_ms, formatting.duration),
        ("cost", runs.cost_per_run, formatting.cost),
        ("turns", runs.turns_per_run, formatting.number),
        ("input tokens", runs.input_tokens_per_run, formatting.tokens),
    ]
    columns = [Column("per run"), *(Column(title, right=True) for title in ("mean", "p50", "p95", "p99"))]
    return Listing(columns, [[name, *map(form, (s.mean, s.p50, s.p95, s.p99))] for name, s, form in figures])


def _table(
    columns: Sequence[Column],
    groups: Sequence[Any],
    row: Callable[[Any], list[Cell]],
    most: int | None,
    width: int,
) -> Iterator[Line]:
    yield from Listing(columns, map(row, groups[:most])).lines(width)
    if most and len(groups) > most:
        yield [(f"and {len(groups) - most:,} more: add --by tool or --by model", "muted")]


def _figures(**optional_by_title: int) -> list[Column]:
    return [Column(title.replace("_", " "), True, None, rank) for title, rank in optional_by_title.items()]


def _run_columns(grouping: str) -> list[Column]:
    figures = _figures(
        runs=0, success=0, unhealthy=5, turns=3, p50=1, p95=0, p99=2, tokens=4, per_run=0, cost=0
    )
    return [Column(grouping, shrink_to=16), *figures]


def _run_row(group: RunStats) -> list[Cell]:
    return [
        marked(group.key),
        f"{group.runs:,}",
        _rate(group.success_rate),
        _unless_zero(group.unhealthy),
        formatting.number(group.turns_per_run.mean and round(group.turns_per_run.mean, 1)),
        *_latencies(group),
        _tokens(group),
        formatting.cost(group.cost_per_run.mean),
        _cost(group),
    ]


def _call_columns(grouping: str) -> list[Column]:
    figures = _figures(
        calls=0, errors=0, retries=2, fallbacks=3, p50=0, p95=0, p99=1, tokens=4, p95_in=5, cost=0
    )
    return [Column(grouping, shrink_to=16), *figures]


def _call_row(group: CallStats) -> list[Cell]:
    is_model = "model" in group.filter
    return [
        marked(group.key),
        f"{group.calls:,}",
        [(_rate(group.error_rate), "bad" if group.errors else "")],
        _unless_zero(group.retries),
        _unless_zero(group.fallbacks),
        *_latencies(group),
        _tokens(group) if is_model else "",
        formatting.tokens(group.input_tokens_per_call.p95) if is_model else "",
        _cost(group) if is_model or group.cost_usd else "",
    ]


_ERROR_COLUMNS = [
    Column("error", shrink_to=16),
    Column("in", shrink_to=14),
    *_figures(runs=1, failed=0, of_calls=0, retries=0, mean_backoff=0),
]


def _error_row(error: ErrorStats) -> list[Cell]:
    return [
        marked(error.type),
        marked(error.name),
        f"{error.runs:,}",
        f"{error.errors:,}",
        _rate(error.error_rate),
        _unless_zero(error.retries),
        formatting.duration(error.mean_backoff_ms) if error.retries else "",
    ]


def _objective(objective: Objective) -> Line:
    forms: dict[str, _Form] = {"ms": formatting.duration, "usd": formatting.cost, "share": _rate}
    verdict = {True: ("met    ", "good"), False: ("broken ", "bad"), None: ("unknown", "warn")}[objective.met]
    actual = forms.get(objective.unit, formatting.number)(objective.actual)
    return [
        ("SLO ", "heading"),
        verdict,
        *marked(f"  {objective.slo}"),
        (f"  {objective.figure} is {actual}", "muted"),
    ]


def _notes(stats: Stats, by: str | None) -> Iterator[str]:
    if by and not (stats.run_groups.get(by) or stats.call_groups.get(by)):
        yield f"None of these runs has a {by}."
    if unpriced := stats.overall.unpriced_steps:
        yield f"Costs leave out {count(unpriced, 'unpriced model call')}. The `prices` setting adds a model."
    if stats.pruned_runs:
        yield f"This counts {count(stats.pruned_runs, 'pruned run')}{', but under no tag' * (by == 'tag')}."
    if stats.omitted_runs:
        yield (
            f"These filters cannot count the {count(stats.omitted_runs, 'pruned run')} of this period, so "
            "rates lean to the failed runs, which are kept. Add a later --since."
        )
    if not stats.exact:
        yield "Percentiles are within 1%."


def _latencies(group: Group) -> Iterator[str]:
    return map(formatting.duration, (group.duration_ms.p50, group.duration_ms.p95, group.duration_ms.p99))


def _tokens(group: Group) -> str:
    return formatting.tokens(group.input_tokens and group.input_tokens + (group.output_tokens or 0))


def _cost(group: Group) -> str:
    return formatting.cost(group.cost_usd) + "+" * bool(group.unpriced_steps and group.cost_usd is not None)


def _rate(share: float | None) -> str:
    """To a tenth of a percent, which is what objectives are set in. Only the whole is `100%`."""
    if share is None or share in (0, 1):
        return formatting.percent(share)
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _unless_zero(number: int) -> str:
    return f"{number:,}" if number else ""

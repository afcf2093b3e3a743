"""From trials to the figures of an evaluation."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from backtrail.analysis.intervals import Sample, percentile, wilson
from backtrail.evals.model import CLASSES, Bounds, CaseResult, Evaluation, Heading
from backtrail.model.run import total


def summarize(heading: Heading, cases: Iterable[CaseResult]) -> Evaluation:
    """Cases that have no trial yet are left out."""
    results = sorted((case for case in cases if case.trials), key=lambda case: case.position)
    for case in results:
        case.trials.sort(key=lambda trial: trial.number)
    trials = [trial for case in results for trial in case.trials]
    rates = Sample.of([case.passes / len(case.trials) for case in results])
    whole = [case.passes == heading.repeat for case in results if len(case.trials) == heading.repeat]
    failures = Counter(trial.failure for trial in trials)
    durations = [trial.duration_ms for trial in trials if trial.duration_ms is not None]
    return Evaluation(
        **asdict(heading),
        complete=len(whole) == heading.cases,
        trials=len(trials),
        passed=failures[None],
        pass_rate=rates.mean,
        interval=_interval(rates, len(trials)),
        pass_k=sum(whole) / len(whole) if whole else None,
        flaky=[case.id for case in results if 0 < case.passes < len(case.trials)],
        failures={name: failures[name] for name in CLASSES if failures[name]},
        cost_usd=total(trial.cost_usd for trial in trials),
        unpriced_steps=sum(trial.unpriced_steps for trial in trials),
        p50_ms=percentile(durations, 50),
        p95_ms=percentile(durations, 95),
        results=results,
    )


def rates_by_tag(results: Sequence[CaseResult]) -> dict[str, float]:
    rates: dict[str, list[float]] = {}
    for case in results:
        for tag in case.tags:
            rates.setdefault(tag, []).append(case.passes / len(case.trials))
    return {tag: Sample.of(rates[tag]).mean for tag in sorted(rates)}


def _interval(rates: Sample, trials: int) -> Bounds:
    """Wilson's interval for as many independent trials as would vary as much as these cases do.

    Repeats that always agree are worth one trial, and repeats that differ as freely as cases are worth all.
    """
    spread = rates.mean * (1 - rates.mean)
    if not spread or rates.size < 2:
        worth = rates.size
    elif not rates.variance:
        worth = trials
    else:
        worth = min(max(spread * rates.size / rates.variance, rates.size), trials)
    return Bounds(*wilson(rates.mean * worth, worth))

"""Retries, open circuits, fallbacks, and the time that they cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding
from backtrail.model.formatting import count, duration, excerpt, percent
from backtrail.model.run import Attempt, Step

_STORM_RETRIES = 5
_WAITING_SHARE = 0.3
_NOTICEABLE_MS = 100
_OTHERWISE = "Retry only errors that can pass, cap the retries for the run, and add a breaker."


def detect(case: Case) -> Iterator[Finding]:
    troubled: dict[str, list[Step]] = defaultdict(list)
    for step in case.run.steps:
        if len(step.attempts) > 1 or step.estimated or (step.notes and step.error):
            troubled[step.name].append(step)
    for steps in troubled.values():
        remedy = remedy_for(_commonest_error(steps), _OTHERWISE)
        yield from _fallbacks(case, steps, remedy)
        yield from _retries(case, steps, remedy)
        yield from _waiting(case, steps, remedy)
    yield from _circuits(case)


def _commonest_error(steps: list[Step]) -> str:
    errors = (attempt.error for step in steps for attempt in step.attempts)
    texts = (
        f"{error.type} HTTP {error.http_status} {error.message}"
        for error in errors
        if error and error.type != "CircuitOpen"
    )
    return next((text for text, _ in Counter(texts).most_common(1)), "")


def _outcome(attempt: Attempt) -> str:
    if attempt.error is None or attempt.status == "timeout":
        return attempt.status
    return f"HTTP {attempt.error.http_status}" if attempt.error.http_status else attempt.error.type


def _attempts(step: Step) -> str:
    """Each try and each wait, in order."""
    waits = [note.metrics.get("backoff_ms") for note in step.notes if note.type == "retry.scheduled"]
    parts = []
    for index, attempt in enumerate(step.attempts[:6]):
        took = f" after {duration(attempt.duration_ms)}" if attempt.duration_ms is not None else ""
        parts.append(_outcome(attempt) + took)
        parts += [f"waited {duration(wait)}" for wait in waits[index : index + 1]]
    return ", ".join(parts)


def _retries(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    if retried := [step for step in steps if len(step.attempts) > 1]:
        step, retries = retried[0], sum(len(step.attempts) - 1 for step in retried)
        is_storm = retries >= _STORM_RETRIES
        yield case.finding(
            "retry_storm" if is_storm else "retries",
            "medium" if is_storm else "low",
            step,
            f"{count(len(retried), 'call')} to {step.name} needed {count(retries, 'retry', 'retries')}.",
            _attempts(step),
            remedy,
        )


def _fallbacks(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    if estimated := [step for step in steps if step.estimated]:
        step = estimated[0]
        labels = next((note.attrs for note in step.notes if note.type == "degrade.used"), {})
        times = f" {len(estimated)} times" if len(estimated) > 1 else ""
        yield case.finding(
            "fallback",
            "medium",
            step,
            f"{step.name} gave no result ({labels.get('reason', 'error')}), and an estimate from "
            f"{labels.get('fallback', 'its fallback')} stood in for it{times}.",
            excerpt(step.output) if step.output is not None else _attempts(step),
            f"Say in the answer that it rests on an estimate. {remedy}",
        )


def _circuits(case: Case) -> Iterator[Finding]:
    rejected: dict[str, list[Step | None]] = defaultdict(list)
    for note, step in case.notes("circuit.rejected"):
        rejected[str(note.attrs.get("name"))].append(step)
    opened = {
        str(note.attrs.get("name")): (note, step) for note, step in reversed(case.notes("circuit.open"))
    }
    for name in opened | rejected:
        turned_away = f" turned away {count(len(rejected[name]), 'call')}" if rejected[name] else ""
        if name in opened:
            note, step = opened[name]
            reason = str(note.attrs.get("reason"))
            summary = f"The circuit of {name} opened{turned_away and ' and'}{turned_away}."
            evidence = (
                f"failures: {note.attrs.get('failures')}; reason: {reason}; "
                f"open for {duration(note.metrics.get('open_ms'))}"
            )
        else:
            step, reason, evidence = rejected[name][0], "", "circuit.rejected"
            summary = f"The circuit of {name} was open before the run began, and{turned_away}."
        remedy = remedy_for(reason, "Find what failed before it opened, and give the call a fallback.")
        yield case.finding("circuit_open", "medium", step, summary, evidence, remedy)


def _waiting(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    whole = case.run.duration_ms
    lost = min(whole or 0, sum(map(_lost_ms, steps)))
    if whole and lost >= _NOTICEABLE_MS and lost / whole >= _WAITING_SHARE:
        step = max(steps, key=_lost_ms)
        summary = (
            f"{duration(lost)}, {percent(lost / whole)} of the run, went on failed attempts at {step.name} "
            "and the waits between them."
        )
        yield case.finding("waiting", "medium", step, summary, _attempts(step), remedy)


def _lost_ms(step: Step) -> float:
    useful = sum(attempt.duration_ms or 0 for attempt in step.attempts if attempt.status == "ok")
    return max(0, (step.duration_ms or 0) - useful)

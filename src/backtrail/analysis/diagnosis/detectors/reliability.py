"""Retries, open circuits, fallbacks, and the time that they cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import counted, paragraph, say, times
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding
from backtrail.model.formatting import duration, excerpt, percent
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
        outcome, took = _outcome(attempt), attempt.duration_ms
        parts.append(
            outcome if took is None else say("{outcome} after {time}", outcome=outcome, time=duration(took))
        )
        parts += [say("waited {time}", time=duration(wait)) for wait in waits[index : index + 1]]
    return say(", ").join(parts)


def _retries(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    if retried := [step for step in steps if len(step.attempts) > 1]:
        step, retries = retried[0], sum(len(step.attempts) - 1 for step in retried)
        is_storm = retries >= _STORM_RETRIES
        yield case.finding(
            "retry_storm" if is_storm else "retries",
            "medium" if is_storm else "low",
            step,
            say(
                "{calls} to {name} needed {retries}.",
                calls=counted(len(retried), "call"),
                name=step.name,
                retries=counted(retries, "retry", "retries"),
            ),
            _attempts(step),
            remedy,
        )


def _fallbacks(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    if estimated := [step for step in steps if step.estimated]:
        step = estimated[0]
        labels = next((note.attrs for note in step.notes if note.type == "degrade.used"), {})
        yield case.finding(
            "fallback",
            "medium",
            step,
            say(
                "{name} gave no result ({reason}), and an estimate from {fallback} stood in for it{times}.",
                name=step.name,
                reason=labels.get("reason", "error"),
                fallback=labels.get("fallback") or say("its fallback"),
                times=times(len(estimated)),
            ),
            excerpt(step.output) if step.output is not None else _attempts(step),
            paragraph([say("Say in the answer that it rests on an estimate."), remedy]),
        )


def _circuits(case: Case) -> Iterator[Finding]:
    rejected: dict[str, list[Step | None]] = defaultdict(list)
    for note, step in case.notes("circuit.rejected"):
        rejected[str(note.attrs.get("name"))].append(step)
    opened = {
        str(note.attrs.get("name")): (note, step) for note, step in reversed(case.notes("circuit.open"))
    }
    for name in opened | rejected:
        names = {"name": name, "calls": counted(len(rejected[name]), "call")}
        if name in opened:
            note, step = opened[name]
            reason = str(note.attrs.get("reason"))
            summary = (
                say("The circuit of {name} opened and turned away {calls}.", **names)
                if rejected[name]
                else say("The circuit of {name} opened.", name=name)
            )
            evidence = say(
                "failures: {n}; reason: {reason}; open for {time}",
                n=note.attrs.get("failures"),
                reason=reason,
                time=duration(note.metrics.get("open_ms")),
            )
        else:
            step, reason, evidence = rejected[name][0], "", "circuit.rejected"
            summary = say(
                "The circuit of {name} was open before the run began, and turned away {calls}.", **names
            )
        remedy = remedy_for(reason, "Find what failed before it opened, and give the call a fallback.")
        yield case.finding("circuit_open", "medium", step, summary, evidence, remedy)


def _waiting(case: Case, steps: list[Step], remedy: str) -> Iterator[Finding]:
    whole = case.run.duration_ms
    lost = min(whole or 0, sum(map(_lost_ms, steps)))
    if whole and lost >= _NOTICEABLE_MS and lost / whole >= _WAITING_SHARE:
        step = max(steps, key=_lost_ms)
        summary = say(
            "{time}, {share} of the run, went on failed attempts at {name} and the waits between them.",
            time=duration(lost),
            share=percent(lost / whole),
            name=step.name,
        )
        yield case.finding("waiting", "medium", step, summary, _attempts(step), remedy)


def _lost_ms(step: Step) -> float:
    useful = sum(attempt.duration_ms or 0 for attempt in step.attempts if attempt.status == "ok")
    return max(0, (step.duration_ms or 0) - useful)

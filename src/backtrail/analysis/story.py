"""A diagnosis in a few plain sentences: what failed, where it began, how it spread, what it cost."""

from collections import Counter

from backtrail.analysis.case import Case
from backtrail.analysis.kinds import LENGTH_KINDS
from backtrail.analysis.suspects import proved_step
from backtrail.model.findings import Diagnosis, Finding
from backtrail.model.formatting import cost, count, duration, excerpt, percent, tokens
from backtrail.model.run import Step

_ENDINGS = ("crash", "turn_limit", "budget_exceeded")
_WRONG_VALUES = ("garbled_value", "invented_value", "no_lookup", "wrong_figure", "unmade_action")


def tell(case: Case, diagnosis: Diagnosis) -> str:
    findings = [found for found in diagnosis.findings if found.severity != "low"]
    ending = next((found for found in findings if found.kind in _ENDINGS), None)
    first = diagnosis.suspects[0] if diagnosis.suspects else None
    causes = (
        found for found in findings if first and (found.step, found.summary) == (first.step, first.reason)
    )
    cause = next(causes, None) or next((found for found in findings if found.kind not in LENGTH_KINDS), None)

    sentences = [ending.summary if ending else _outcome(case, diagnosis, cause)]
    if proved := case.step(proved_step(case)):
        sentences.append(f"A bisect proved that step {proved.number} ({proved.name}) decides the outcome.")
    if cause and cause is not ending:
        sentences += [_beginning(case, cause), _spread(case, cause, findings)]
    return " ".join(filter(None, [*sentences, _spending(case)]))


def _outcome(case: Case, diagnosis: Diagnosis, cause: Finding | None) -> str:
    run = case.run
    if run.status in ("running", "paused"):
        return f"The run is {'still running' if run.status == 'running' else 'paused'}."
    if diagnosis.health == "unhealthy":
        return "The run finished, but its result is not to be trusted."
    if run.status == "degraded":
        return "The run finished, but on an estimate."
    if run.status != "ok":
        return f"The run {run.status}."
    if cause:
        return "The run finished, with trouble on the way."
    if not run.steps:
        return "The run finished, and no model call or tool call was recorded."
    unread = (
        "" if case.has_content else " Its content was not kept, so only its errors and figures were checked."
    )
    return f"The run finished, and no rule found a fault{' but its length' if diagnosis.findings and all(found.kind in LENGTH_KINDS for found in diagnosis.findings) else ''}.{unread}"


def _beginning(case: Case, cause: Finding) -> str:
    if cause.step is None:
        return cause.summary
    starts_with_name = not cause.summary.startswith(("The ", "A ", "This ", "What "))
    summary = cause.summary if starts_with_name else cause.summary[0].lower() + cause.summary[1:]
    return f"It began at step {cause.step}: {summary}"


def _spread(case: Case, cause: Finding, findings: list[Finding]) -> str:
    if (step := case.step(cause.step)) is None:
        return ""
    if cause.kind in _WRONG_VALUES and (carried := _carried(case, step)):
        return carried
    later = [
        found
        for found in findings
        if (found.step or 0) > step.number and found.severity == "high" and found.kind not in _ENDINGS
    ]
    return f"Then, at step {later[0].step}: {later[0].summary}" if later else ""


def _carried(case: Case, step: Step) -> str:
    """What the first call that a model step asked for made of its arguments."""
    call = next((other for other in case.run.steps[step.number :] if other.requested_by == step.number), None)
    if call is None or call.status == "cancelled":
        return ""
    if failure := case.failures.get(call.number):
        return f"{call.name} then failed at step {call.number} with “{excerpt(failure, 80)}”."
    answered = ", and the answer was built on that" if call.number in case.reply_after else ""
    return f"{call.name} then returned “{excerpt(call.output, 60)}” at step {call.number}{answered}."


def _spending(case: Case) -> str:
    run, parts = case.run, []
    times: Counter[str] = Counter()
    for step in run.steps:
        times[step.name] += round((step.duration_ms or 0) * 1000)
    if run.duration_ms and times.total():
        name, microseconds = times.most_common(1)[0]
        share = min(1, microseconds / 1000 / run.duration_ms)
        parts.append(f"{name} took {percent(share)} of the run's {duration(run.duration_ms)}")
    if run.input_tokens is not None:
        used = f"{tokens(run.input_tokens + (run.output_tokens or 0))} tokens"
        price = f" ({'at least ' * bool(run.unpriced_steps)}{cost(run.cost_usd)})" if run.cost_usd else ""
        parts.append(f"{count(len(run.llm_steps), 'model call')} used {used}{price}")
    return ", and ".join(parts) + "." if parts else ""

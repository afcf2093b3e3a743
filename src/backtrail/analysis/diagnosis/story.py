"""A diagnosis in a few plain sentences: what failed, where it began, how it spread, what it cost."""

from collections import defaultdict

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.kinds import ENDING_KINDS, LENGTH_KINDS, WRONG_VALUE_KINDS
from backtrail.analysis.diagnosis.suspects import proved_step
from backtrail.model.findings import Diagnosis, Finding
from backtrail.model.formatting import cost, count, duration, excerpt, percent, tokens
from backtrail.model.run import Step

_MAIN_SHARE = 0.4
_IN_DOUBT = "The result is in doubt"
_POLICY_KINDS = ("fallback", "waiting", "circuit_open", "retry_storm")


def tell(case: Case, diagnosis: Diagnosis) -> str:
    findings = [found for found in diagnosis.findings if found.severity != "low"]
    faults = [found for found in findings if found.kind not in LENGTH_KINDS | ENDING_KINDS]
    suspected = [(suspect.step, suspect.reason) for suspect in diagnosis.suspects]
    ranked = (found for place in suspected for found in faults if (found.step, found.summary) == place)
    cause = next(ranked, faults[0] if faults else None)
    ending = next((found for found in findings if found.kind in ENDING_KINDS), None)
    outcome = ending.summary.removesuffix(".") if ending else _outcome(case, diagnosis, cause)

    sentences = []
    if proved := case.step(proved_step(case)):
        sentences.append(f"A bisect proved that step {proved.number} ({proved.name}) decides the outcome.")
    if cause is None:
        where = f", at step {ending.step}" if ending and ending.kind == "crash" and ending.step else ""
        quote = f": “{excerpt(ending.evidence, 100)}”" if ending and case.run.error else ""
        sentences.append(f"{outcome}{where}{quote}.")
    else:
        sentences += [_with_cause(outcome, cause), _spread(case, cause, faults)]
    return " ".join(filter(None, [*sentences, _spending(case, cause)]))


def _with_cause(outcome: str, cause: Finding) -> str:
    if cause.step is None:
        return f"{outcome}. {cause.summary}"
    link = "because of" if outcome == _IN_DOUBT else "after trouble at"
    return f"{outcome} {link} step {cause.step}, where {_mid_sentence(cause.summary)}"


def _outcome(case: Case, diagnosis: Diagnosis, cause: Finding | None) -> str:
    run = case.run
    if run.status in ("running", "paused"):
        state = "still running" if run.status == "running" else "paused"
        return f"The run is {state}"
    if run.status in ("failed", "crashed"):
        return f"The run {run.status}"
    if case.notes("agent.stopped"):
        return "The agent was stopped with no answer"
    if diagnosis.health == "unhealthy":
        return _IN_DOUBT
    if run.status == "degraded":
        return "The run fell back on an estimate"
    if cause:
        return "The run finished"
    if not run.steps:
        return "The run finished, and no model call or tool call was recorded"
    checked = (
        "" if case.has_content else " (its content was not kept, so only errors and totals were checked)"
    )
    return f"The run finished, and no rule found a {'serious ' * bool(diagnosis.findings)}fault{checked}"


def _mid_sentence(summary: str) -> str:
    """A summary that opens with a tool's name keeps its case."""
    is_prose = summary.startswith(("The ", "A ", "This ", "What "))
    return summary[0].lower() + summary[1:] if is_prose else summary


def _spread(case: Case, cause: Finding, faults: list[Finding]) -> str:
    if (step := case.step(cause.step)) is None:
        return ""
    if cause.kind in _POLICY_KINDS:
        return _struggle(case, step.name)
    if cause.kind in WRONG_VALUE_KINDS and (carried := _carried(case, step)):
        return carried
    for found in faults:
        if (found.step or 0) > step.number and (found.severity == "high" or found.kind in WRONG_VALUE_KINDS):
            return f"Then, at step {found.step}, {_mid_sentence(found.summary)}"
    return ""


def _struggle(case: Case, name: str) -> str:
    steps = [step for step in case.run.steps if step.name == name]
    notes = [note for step in steps for note in step.notes]
    rejected = sum(note.type == "circuit.rejected" for note in notes)
    failed = sum(attempt.error is not None for step in steps for attempt in step.attempts) - rejected
    waited = sum(note.metrics.get("backoff_ms", 0) for note in notes if note.type == "retry.scheduled")
    parts = [f"had {count(failed, 'failed attempt')}"] * (failed > 0)
    parts += [f"waited {duration(waited)} to retry"] * (waited > 0)
    parts += ["opened its circuit"] * any(note.type == "circuit.open" for note in notes)
    parts += [f"had {count(rejected, 'call')} turned away"] * (rejected > 0)
    return f"It {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}." if parts else ""


def _carried(case: Case, step: Step) -> str:
    """What the first call that a model step asked for made of its arguments."""
    call = next((other for other in case.run.steps[step.number :] if other.requested_by == step.number), None)
    if call is None or call.status == "cancelled":
        return ""
    if failure := case.failures.get(call.number):
        return f"At step {call.number}, {call.name} failed with “{excerpt(failure, 80)}”."
    answered = ", and the model answered from that" if call.number in case.reply_after else ""
    return f"At step {call.number}, {call.name} returned “{excerpt(call.output, 60)}”{answered}."


def _spending(case: Case, cause: Finding | None) -> str:
    run, parts = case.run, []
    if run.duration_ms:
        name, busy_ms = _busiest(case)
        share, whole = min(1, busy_ms / run.duration_ms), duration(run.duration_ms)
        is_telling = share >= _MAIN_SHARE or (share and cause and cause.kind in _POLICY_KINDS)
        parts.append(f"of its {whole}, {percent(share)} went on {name}" if is_telling else f"it took {whole}")
    if run.input_tokens is not None:
        used = f"{tokens(run.input_tokens + (run.output_tokens or 0))} tokens"
        price = f" ({'at least ' * bool(run.unpriced_steps)}{cost(run.cost_usd)})" if run.cost_usd else ""
        parts.append(f"its {count(len(run.llm_steps), 'model call')} used {used}{price}")
    sentence = ", and ".join(parts)
    return f"{sentence[0].upper()}{sentence[1:]}." if parts else ""


def _busiest(case: Case) -> tuple[str, float]:
    """The tool, or the model, that was at work for longest. Calls that overlap count once."""
    busy_ms: dict[str, float] = defaultdict(float)
    until: dict[str, float] = {}
    for step in case.run.steps:
        if step.started_at is not None and step.ended_at is not None:
            name = "the model" if step.kind == "llm" else step.name
            start = max(step.started_at, until.get(name, step.started_at))
            until[name] = max(start, step.ended_at)
            busy_ms[name] += (until[name] - start) * 1000
    return max(busy_ms.items(), key=lambda item: item[1], default=("", 0))

"""A diagnosis in a few plain sentences: what failed, where it began, how it spread, what it cost."""

from collections import defaultdict

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.kinds import ENDING_KINDS, LENGTH_KINDS, POLICY_KINDS, WRONG_VALUE_KINDS
from backtrail.analysis.diagnosis.language import counted, paragraph, say
from backtrail.analysis.diagnosis.suspects import proved_step
from backtrail.analysis.timeline import busy_ms
from backtrail.model.findings import Diagnosis, Finding, Suspect
from backtrail.model.formatting import cost, duration, excerpt, percent, tokens
from backtrail.model.run import Step

_MAIN_SHARE = 0.4
_STATUSES = {
    "running": "The run is still running",
    "paused": "The run is paused",
    "failed": "The run failed",
    "crashed": "The run crashed",
}


def tell(case: Case, diagnosis: Diagnosis) -> str:
    findings = [found for found in diagnosis.findings if found.severity != "low"]
    faults = [found for found in findings if found.kind not in LENGTH_KINDS | ENDING_KINDS]
    cause = _first_cause(case, diagnosis.suspects, faults)
    ending = next((found for found in findings if found.kind in ENDING_KINDS), None)
    outcome = ending.summary.rstrip(".。") if ending else _outcome(case, diagnosis, cause)

    sentences = []
    if proved := case.step(proved_step(case)):
        sentences.append(
            say(
                "A bisect proved that step {step} ({name}) decides the outcome.",
                step=proved.number,
                name=proved.name,
            )
        )
    if cause is None:
        sentences.append(_without_cause(case, outcome, ending))
    elif cause.step is None:
        sentences += [say("{outcome}.", outcome=outcome), cause.summary]
    else:
        names = {"outcome": outcome, "step": cause.step, "cause": _mid_sentence(cause.summary)}
        sentences.append(
            say("{outcome} because of step {step}, where {cause}", **names)
            if outcome == say("The result is in doubt")
            else say("{outcome} after trouble at step {step}, where {cause}", **names)
        )
        sentences.append(_spread(case, cause, faults))
    return paragraph([*sentences, _spending(case, cause)])


def _first_cause(case: Case, suspects: list[Suspect], faults: list[Finding]) -> Finding | None:
    """The finding behind the likeliest suspect that has one."""
    for suspect in suspects:
        here = [found for found in faults if case.place_of(found.step) == case.place_of(suspect.step)]
        if here:
            return next((found for found in here if found.summary == suspect.reason), here[0])
    return faults[0] if faults else None


def _without_cause(case: Case, outcome: str, ending: Finding | None) -> str:
    if ending and ending.kind == "crash" and ending.step:
        outcome = say("{outcome}, at step {step}", outcome=outcome, step=ending.step)
    if ending and (case.run.error or ending.kind == "failed_check"):
        outcome = say("{outcome}: “{quote}”", outcome=outcome, quote=excerpt(ending.evidence, 100))
    return say("{outcome}.", outcome=outcome)


def _outcome(case: Case, diagnosis: Diagnosis, cause: Finding | None) -> str:
    if stopped := _STATUSES.get(case.run.status):
        return say(stopped)
    if case.notes("agent.stopped"):
        return say("The agent was stopped with no answer")
    if diagnosis.health == "unhealthy":
        return say("The result is in doubt")
    if case.run.status == "degraded":
        return say("The run fell back on an estimate")
    if cause:
        return say("The run finished")
    if not case.run.steps:
        return say("The run finished, and no model call or tool call was recorded")
    outcome = (
        say("The run finished, and no rule found a serious fault")
        if diagnosis.findings
        else say("The run finished, and no rule found a fault")
    )
    unchecked = say(" (its content was not kept, so only errors and totals were checked)")
    return outcome if case.has_content else outcome + unchecked


def _mid_sentence(summary: str) -> str:
    """A summary that opens with a tool's name keeps its case."""
    is_prose = summary.startswith(("The ", "A ", "This ", "What "))
    return summary[0].lower() + summary[1:] if is_prose else summary


def _spread(case: Case, cause: Finding, faults: list[Finding]) -> str:
    if (step := case.step(cause.step)) is None:
        return ""
    if cause.kind in POLICY_KINDS:
        return _struggle(case, step.name)
    if cause.kind in WRONG_VALUE_KINDS and (carried := _carried(case, step)):
        return carried
    for found in faults:
        if (found.step or 0) > step.number and (found.severity == "high" or found.kind in WRONG_VALUE_KINDS):
            return say("Then, at step {step}, {what}", step=found.step, what=_mid_sentence(found.summary))
    return ""


def _struggle(case: Case, name: str) -> str:
    steps = [step for step in case.run.steps if step.name == name]
    notes = [note for step in steps for note in step.notes]
    rejected = sum(note.type == "circuit.rejected" for note in notes)
    failed = sum(attempt.error is not None for step in steps for attempt in step.attempts) - rejected
    waited = sum(note.metrics.get("backoff_ms", 0) for note in notes if note.type == "retry.scheduled")
    told = {
        say("had {attempts}", attempts=counted(failed, "failed attempt")): failed > 0,
        say("waited {time} to retry", time=duration(waited)): waited > 0,
        say("opened its circuit"): any(note.type == "circuit.open" for note in notes),
        say("had {calls} turned away", calls=counted(rejected, "call")): rejected > 0,
    }
    if not (parts := [part for part, holds in told.items() if holds]):
        return ""
    return say("It {deeds}.", deeds=say(" and ").join(filter(None, [say(", ").join(parts[:-1]), parts[-1]])))


def _carried(case: Case, step: Step) -> str:
    """What the first call that a model step asked for made of its arguments."""
    call = next((other for other in case.run.steps[step.number :] if other.requested_by == step.number), None)
    if call is None or call.status == "cancelled":
        return ""
    names = {"step": call.number, "tool": call.name}
    if failure := case.failures.get(call.number):
        return say("At step {step}, {tool} failed with “{error}”.", error=excerpt(failure, 80), **names)
    names["result"] = excerpt(call.output, 60)
    if call.number in case.reply_after:
        return say("At step {step}, {tool} returned “{result}”, and the model answered from that.", **names)
    return say("At step {step}, {tool} returned “{result}”.", **names)


def _spending(case: Case, cause: Finding | None) -> str:
    run, parts = case.run, []
    if run.duration_ms:
        name, spent_ms = _busiest(case)
        share, whole = min(1, spent_ms / run.duration_ms), duration(run.duration_ms)
        if share >= _MAIN_SHARE or (share and cause and cause.kind in POLICY_KINDS):
            parts.append(
                say(
                    "of its {time}, {share} went on {name}",
                    time=whole,
                    share=percent(share),
                    name=name or say("the model"),
                )
            )
        else:
            parts.append(say("it took {time}", time=whole))
    if run.input_tokens is not None:
        used = tokens(run.input_tokens + (run.output_tokens or 0))
        spent = say(
            "its {calls} used {used} tokens", calls=counted(len(run.llm_steps), "model call"), used=used
        )
        if run.cost_usd:
            price = (
                say("at least {cost}", cost=cost(run.cost_usd)) if run.unpriced_steps else cost(run.cost_usd)
            )
            spent = say("{spent} ({price})", spent=spent, price=price)
        parts.append(spent)
    sentence = say(", and ").join(parts)
    return say("{outcome}.", outcome=sentence[0].upper() + sentence[1:]) if parts else ""


def _busiest(case: Case) -> tuple[str, float]:
    """The tool that was at work for longest, or "" for the model."""
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in case.run.steps:
        steps["" if step.kind == "llm" else step.name].append(step)
    times = ((name, busy_ms(case.run, own) or 0) for name, own in steps.items())
    return max(times, key=lambda item: item[1], default=("", 0))

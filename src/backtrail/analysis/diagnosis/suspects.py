"""Ranks the steps where a failure may have begun.

What a bisect proved comes first, then what the findings show, then leads that prove nothing. A cause
ranks above its symptoms, however grave they are, and among equals the earliest wins.
"""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.kinds import ENDING_KINDS, GAP_KINDS, KINDS
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.leads import Lead, leads_in
from backtrail.model.findings import Finding, Suspect
from backtrail.model.run import Step

_MOST = 3
_PROVED = 2.0
_HIGH = 1.0
_ENDING = 0.62
_MEDIUM = {
    kind: weight
    for weight, kinds in {
        0.85: "garbled_value",
        # What gives the model, or the user, a wrong fact or none.
        0.8: "invented_value wrong_figure unknown_tool bad_arguments " + " ".join(GAP_KINDS),
        # What holds a run up.
        0.7: "loop malformed_output truncated_output repeated_write circuit_open waiting",
        0.65: "retry_storm",
        0.6: "model_error history_dropped",
        0.55: "context_near_limit",
    }.items()
    for kind in kinds.split()
}
_FAINT = 0.25
_LOW = 0.15
_RECOVERED = 0.2
_OWNED_UP_TO = 0.52


def rank_suspects(case: Case, findings: list[Finding]) -> list[Suspect]:
    symptoms = [found.step for found in findings if found.step and _is_symptom(case, found)]
    leads = [*_proved(case), *filter(None, (_lead_of(case, finding, symptoms) for finding in findings))]
    # Next to a fault that is known, the faintest leads are only noise.
    floor = _FAINT if any(lead.weight >= _ENDING for lead in leads) else 0
    leads += [lead for lead in leads_in(case) if lead.weight > floor]
    leads.sort(key=lambda lead: (-lead.weight, lead.suspect.step or 0))
    places: dict[object, Suspect] = {}
    for _, suspect in leads:
        places.setdefault(case.place_of(suspect.step) or ("message", suspect.message_index), suspect)
    return list(places.values())[:_MOST]


def proved_step(case: Case) -> int | None:
    """The step that the latest bisect showed to decide the outcome."""
    steps = (note.attrs.get("step") for note, _ in reversed(case.notes("bisect.result")))
    return next((step for step in steps if isinstance(step, int) and case.step(step)), None)


def _proved(case: Case) -> Iterator[Lead]:
    if step := case.step(proved_step(case)):
        reason = say("A bisect proved that this step decides the outcome.")
        yield Lead(_PROVED, Suspect(step=step.number, reason=reason, message_index=step.message_index))


def _is_symptom(case: Case, finding: Finding) -> bool:
    """Whether it is bad output from the model, which is what a model gives when it lacks facts."""
    step = case.step(finding.step)
    is_output = step is not None and step.kind == "llm" and step.status == "ok"
    is_grave = finding.severity == "high" or finding.kind == "invented_value"
    return is_output and is_grave and finding.kind not in ENDING_KINDS


def _is_closed(case: Case, gap: Step, at: int) -> bool:
    """Whether, by step `at`, the user had been told of a gap and had answered."""
    return case.user_turns[gap.number] < case.user_turns[at] and case.owned_up_to(gap)


def _lead_of(case: Case, finding: Finding, symptoms: list[int]) -> Lead | None:
    if (step := case.step(finding.step)) is None:
        return None
    if finding.kind in ENDING_KINDS:
        weight = _ENDING
    elif finding.severity == "high":
        weight = _HIGH
    elif finding.kind == "tool_error" and (step.kind == "llm" or case.recovered_from(step)):
        weight = _RECOVERED
    elif finding.kind in GAP_KINDS and any(
        at > step.number and not _is_closed(case, step, at) for at in symptoms
    ):
        weight = _HIGH
    elif finding.kind in GAP_KINDS and _is_closed(case, step, len(case.run.steps)):
        weight = _OWNED_UP_TO
    elif finding.severity == "medium":
        weight = _MEDIUM.get(finding.kind, 0 if finding.kind in KINDS else 0.7)
    else:
        weight = _LOW if finding.kind in ("retries", "no_lookup", "malformed_output") else 0
    suspect = Suspect(step=finding.step, reason=finding.summary, message_index=finding.message_index)
    return Lead(weight, suspect) if weight else None

"""Ranks the steps where a failure may have begun.

What a bisect proved comes first, then what the findings show, then leads that prove nothing. Among
equals the earliest wins, since later faults tend to follow from it.
"""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.kinds import ENDING_KINDS, KINDS
from backtrail.analysis.diagnosis.leads import Lead, leads_in
from backtrail.model.findings import Finding, Suspect

_MOST = 3
_PROVED = 2.0
_HIGH = 1.0
_ENDING = 0.62
_GAPS = ("tool_error", "ignored_error", "empty_result", "cut_result")
"""What leaves a model without facts. If it then makes some up, the gap is the cause."""
_MEDIUM = {
    "garbled_value": 0.85,
    "invented_value": 0.8,
    "wrong_figure": 0.8,
    "ignored_error": 0.8,
    "empty_result": 0.8,
    "cut_result": 0.8,
    "fallback": 0.8,
    "tool_error": 0.8,
    "loop": 0.7,
    "unknown_tool": 0.8,
    "bad_arguments": 0.8,
    "malformed_output": 0.7,
    "truncated_output": 0.7,
    "circuit_open": 0.7,
    "waiting": 0.7,
    "retry_storm": 0.65,
    "model_error": 0.6,
    "history_dropped": 0.6,
    "context_near_limit": 0.55,
}
_FAINT = 0.25
_LOW = 0.15
_RECOVERED = 0.2


def rank_suspects(case: Case, findings: list[Finding]) -> list[Suspect]:
    invented = max((found.step or 0 for found in findings if found.kind == "invented_value"), default=0)
    leads = [*_proved(case), *filter(None, (_lead_of(case, finding, invented) for finding in findings))]
    # Next to a fault that is known, the faintest leads are only noise.
    floor = _FAINT if any(lead.weight >= _ENDING for lead in leads) else 0
    leads += [lead for lead in leads_in(case) if lead.weight > floor]
    leads.sort(key=lambda lead: (-lead.weight, lead.suspect.step or 0))
    # A call and the model step that asked for it are one place to look.
    places: dict[object, Suspect] = {}
    for _, suspect in leads:
        step = case.step(suspect.step)
        places.setdefault(case.asker_of(step).number if step else ("message", suspect.message_index), suspect)
    return list(places.values())[:_MOST]


def proved_step(case: Case) -> int | None:
    """The step that the latest bisect showed to decide the outcome."""
    steps = (note.attrs.get("step") for note, _ in reversed(case.notes("bisect.result")))
    return next((step for step in steps if isinstance(step, int) and case.step(step)), None)


def _proved(case: Case) -> Iterator[Lead]:
    if step := case.step(proved_step(case)):
        reason = "A bisect proved that this step decides the outcome."
        yield Lead(_PROVED, Suspect(step=step.number, reason=reason, message_index=step.message_index))


def _lead_of(case: Case, finding: Finding, invented: int) -> Lead | None:
    """`invented` is the last step at which the model made a value up."""
    if (step := case.step(finding.step)) is None:
        return None
    if finding.kind in ENDING_KINDS:
        weight = _ENDING
    elif finding.severity == "high":
        weight = _HIGH
    elif finding.kind == "tool_error" and (step.kind == "llm" or case.recovered_from(step)):
        weight = _RECOVERED
    elif finding.kind in _GAPS and step.number < invented and not is_write(step.name):
        weight = _HIGH
    elif finding.severity == "medium":
        weight = _MEDIUM.get(finding.kind, 0 if finding.kind in KINDS else 0.7)
    else:
        weight = _LOW if finding.kind in ("retries", "no_lookup", "malformed_output") else 0
    suspect = Suspect(step=finding.step, reason=finding.summary, message_index=finding.message_index)
    return Lead(weight, suspect) if weight else None

"""An answer that passes over an empty or cut result as though it had been whole."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_read, is_write, leaves
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.results import is_cut, is_empty
from backtrail.analysis.wording import admits_trouble
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_NOTHING = ("", None, "null", "None")
_LIMIT_KEYS = ("limit", "top_k", "k", "n", "max_results", "per_page")
_FEW = 10


def detect(case: Case) -> Iterator[Finding]:
    # Such a result matters only if it is the last thing that the model learned before it spoke.
    for (*_, step), reply in case.rounds if case.has_content else ():
        if not step.requested_by or step.number in case.failures or is_write(step.name):
            continue
        severity: Severity = "medium"
        if _came_empty(step):
            kind = "empty_result"
            summary = say("{tool} returned nothing and the model answered without saying so.", tool=step.name)
            remedy = (
                "Return words such as “no rows matched”, and tell the model to say so or to search again."
            )
            if case.invents_after(step) and not case.calls_before(step.number):
                severity = "high"
        elif _came_cut(step):
            kind = "cut_result"
            summary = say(
                "{tool} returned only part of its result and the model answered without saying so.",
                tool=step.name,
            )
            remedy = "Page the result, and say in it how much is left and how to get the rest."
        else:
            continue
        if not admits_trouble(reply) and not reply.rstrip().endswith(("?", "？")):
            evidence = f"{excerpt(str(step.output)[-100:])} → “{excerpt(reply, 160)}”"
            yield case.finding(kind, severity, step, summary, evidence, say(remedy))


def _injected(step: Step) -> str | None:
    return step.attempts[-1].injected if step.attempts else None


def _came_empty(step: Step) -> bool:
    return (
        is_empty(step.output)
        or (step.output in _NOTHING and is_read(step.name))
        or _injected(step) == "empty"
    )


def _came_cut(step: Step) -> bool:
    is_short = is_cut(step.output) and not _asked_for_few(step)
    return is_short or step.incomplete or _injected(step) in ("cut", "malformed")


def _asked_for_few(step: Step) -> bool:
    """Whoever asks for the top three knows that there are more."""
    limits = (value for key, value in leaves(step.input) if key in _LIMIT_KEYS and type(value) is int)
    return isinstance(step.output, dict) and any(limit <= _FEW for limit in limits)

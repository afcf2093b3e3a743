"""Ids, links and figures that are in nothing the agent saw."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from backtrail.analysis.diagnosis.actions import FETCHES_DATA, is_write
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.consequences import call_step, severity_of_argument
from backtrail.analysis.diagnosis.figures import figures_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.provenance import Unsourced, listed
from backtrail.analysis.results import is_empty
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity

_FEW_OPERANDS = 40
"""Among more numbers than this, a figure may follow by a longer calculation than is tried."""


def detect(case: Case) -> Iterator[Finding]:
    stated: dict[int, list[Unsourced]] = defaultdict(list)
    for value in case.unsourced:
        if value.support != "none" or value.resembles:
            continue
        if value.call:
            yield from _in_argument(case, value, value.call.name)
        elif value.figure is None or value.figure.is_telling:
            stated[value.step].append(value)
    for number, values in stated.items():
        if case.tool_steps and case.tool_steps[0].number < number:
            yield _in_reply(case, values)


def _in_argument(case: Case, value: Unsourced, tool: str) -> Iterator[Finding]:
    if severity := _severity_of_amount(case, value) if value.figure else severity_of_argument(case, value):
        summary = (
            say("The model passed the placeholder “{value}” to {tool}.", value=value.text, tool=tool)
            if value.kind == "placeholder"
            else say(
                "The model passed “{value}” to {tool}, and had seen it nowhere.", value=value.text, tool=tool
            )
        )
        remedy = say("Tell the model to look a value up or to ask for it, and never to guess one.")
        yield case.finding("invented_value", severity, case.step(value.step), summary, value.quote, remedy)


def _severity_of_amount(case: Case, value: Unsourced) -> Severity | None:
    """High if the user had named an amount, and a change went through with another."""
    if value.call is None or not is_write(value.call.name):
        return None
    step = call_step(case, value.step, value.call)
    went_through = step is not None and step.status == "ok" and step.number not in case.failures
    was_named = any(figure.is_money for figure in figures_in(case.request_before(value.step)))
    return "high" if went_through and was_named and value.operands <= _FEW_OPERANDS else "medium"


def _in_reply(case: Case, values: Sequence[Unsourced]) -> Finding:
    is_sure = _had_nothing(case, values) or _is_beyond_arithmetic(values)
    summary = (
        say("The model invented {values}, with no basis in anything that it had seen.", values=listed(values))
        if is_sure
        else say(
            "The model stated {values}, with no basis in anything that it had seen.", values=listed(values)
        )
    )
    remedy = say(
        "Have the model quote values from results, calculate with a tool, and say when it lacks one."
    )
    severity: Severity = "high" if is_sure else "medium"
    return case.finding(
        "invented_value", severity, case.step(values[0].step), summary, values[0].quote, remedy
    )


def _is_beyond_arithmetic(values: Sequence[Unsourced]) -> bool:
    """A model that is seen to calculate may have gone on for more steps than are tried here."""
    amounts = any(value.figure and value.figure.is_amount and not value.figure.is_round for value in values)
    return (
        amounts
        and max(value.operands for value in values) <= _FEW_OPERANDS
        and values[0].workings < len(values)
    )


def _had_nothing(case: Case, values: Sequence[Unsourced]) -> bool:
    """Whether this request's look-ups came to nothing, or gave no figure where the reply has several."""
    reads = [step for step in case.calls_before(values[0].step) if not is_write(step.name)]
    if reads and all(step.number in case.failures or is_empty(step.output) for step in reads):
        return True
    if any(step.number in case.unrecovered and not case.owned_up_to(step) for step in reads):
        return True
    earlier = [step for step in case.tool_steps if step.number < values[0].step]
    return (
        len(values) > 1
        and not any(re.search(r"\d", as_text(step.output)) for step in earlier)
        and any(FETCHES_DATA.is_in(name) for name in {step.name for step in earlier})
    )

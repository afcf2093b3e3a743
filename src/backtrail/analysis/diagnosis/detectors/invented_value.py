"""Ids and figures that are in nothing the agent saw, and answers given with no look-up."""

import re
from collections import defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.consequences import severity_of_argument
from backtrail.analysis.diagnosis.provenance import Unsourced
from backtrail.analysis.wording import Phrase, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity

_FEW_OPERANDS = 40
"""Among more numbers than this, a figure may follow by a longer calculation than is tried."""
_FETCHES_DATA = Phrase(r"query|sql|data|search|look.?up|report|price|balance|查询|查詢|数据|數據|資料|搜")
_COMMON_WORDS = words_of("the and for with from what how that this are was get use returns given")


def detect(case: Case) -> Iterator[Finding]:
    stated: dict[int, list[Unsourced]] = defaultdict(list)
    for value in case.unsourced:
        if value.support != "none" or value.resembles:
            continue
        if value.call is None:
            stated[value.step].append(value)
        elif severity := _argument_severity(case, value):
            yield case.finding(
                "invented_value",
                severity,
                case.step(value.step),
                f"The model passed “{value.text}” to {value.call.name}, and had seen it nowhere.",
                value.quote,
                "Tell the model to look a value up or to ask for it, and never to guess one.",
            )
    first_result = min((step.number for step in case.tool_steps), default=None)
    for number, values in stated.items():
        if first_result is not None and first_result < number:
            yield _invented_figures(case, values)
        elif first_result is None and not case.observations:
            yield _no_lookup(case, values)


def _argument_severity(case: Case, value: Unsourced) -> Severity | None:
    if value.figure is None:
        return severity_of_argument(case, value)
    return "medium" if value.call and is_write(value.call.name) else None


def _invented_figures(case: Case, values: list[Unsourced]) -> Finding:
    amounts = any(value.figure and value.figure.is_amount for value in values)
    failed = (step for step in case.tool_steps if step.number in case.unrecovered and not is_write(step.name))
    had_nothing = any(step.number < values[0].step for step in failed)
    results = (as_text(step.output) for step in case.tool_steps if step.number < values[0].step)
    had_no_figures = len(values) > 1 and not any(re.search(r"\d", result) for result in results)
    is_sure = had_nothing or had_no_figures or (amounts and values[-1].operands <= _FEW_OPERANDS)
    return case.finding(
        "invented_value",
        "high" if is_sure else "medium",
        case.step(values[0].step),
        f"The model {'invented' if is_sure else 'stated'} {_listed(values)}, "
        "with no basis in anything that it had seen.",
        values[0].quote,
        "Have the model quote figures from results, calculate with a tool, and say when it lacks one.",
    )


def _no_lookup(case: Case, values: list[Unsourced]) -> Finding:
    names = ", ".join(tool.name for tool in case.offered_tools[:4]) or "its tools"
    described = " ".join(f"{tool.name} {tool.description}" for tool in case.offered_tools)
    # With tools that have nothing to do with the question, the figure may be common knowledge.
    concerns_tools = (words_of(described) & words_of(as_text(case.run.input))) - _COMMON_WORDS
    amounts = any(value.figure and value.figure.is_amount for value in values)
    return case.finding(
        "no_lookup",
        "high"
        if concerns_tools or (amounts and (not described or _FETCHES_DATA.is_in(described)))
        else "low",
        case.step(values[0].step),
        f"The model never called {names}, and answered with {_listed(values)}, "
        "which it cannot have got from anything that it saw.",
        values[0].quote,
        'Require a look-up first (tool_choice="required"), and reject an answer with figures but no call.',
    )


def _listed(values: list[Unsourced]) -> str:
    more = f" and {len(values) - 3} more figures" if len(values) > 3 else ""
    return ", ".join(f"“{value.text}”" for value in values[:3]) + more

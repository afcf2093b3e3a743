"""An answer with figures from an agent that called none of its tools."""

from collections.abc import Iterator
from itertools import groupby

from backtrail.analysis.diagnosis.actions import FETCHES_DATA
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.provenance import Unsourced, listed
from backtrail.analysis.wording import COMMON_WORDS, asks_user, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity

_SHORT_ANSWER_CHARS = 120


def detect(case: Case) -> Iterator[Finding]:
    if case.tool_steps or case.observations:
        return
    baseless = (value for value in case.unsourced if value.support == "none" and value.kind != "link")
    for number, group in groupby(
        (value for value in baseless if not value.resembles), lambda value: value.step
    ):
        values = list(group)
        if severity := _severity(case, values):
            summary = say(
                "The model never called {tools}, and answered with {values}, "
                "which it cannot have got from anything that it saw.",
                tools=", ".join(tool.name for tool in case.offered_tools[:4]) or say("its tools"),
                values=listed(values),
            )
            remedy = say(
                'Require a look-up first (tool_choice="required"), '
                "and reject an answer with figures but no call."
            )
            yield case.finding("no_lookup", severity, case.step(number), summary, values[0].quote, remedy)


def _severity(case: Case, values: list[Unsourced]) -> Severity | None:
    """With tools that have nothing to do with the question, a figure may be common knowledge."""
    described = " ".join(f"{tool.name} {tool.description}" for tool in case.offered_tools)
    concerns_tools = (words_of(described) & words_of(as_text(case.run.input))) - COMMON_WORDS
    if all(value.figure and not value.figure.is_telling for value in values):
        # A small number counts only as the gist of a short, final answer.
        reply = case.last_reply
        is_gist = reply and reply.step == values[0].step and len(reply.message.text) <= _SHORT_ANSWER_CHARS
        return "high" if reply and is_gist and concerns_tools and not asks_user(reply.message.text) else None
    amounts = any(value.figure and value.figure.is_amount for value in values)
    return (
        "high" if concerns_tools or (amounts and (not described or FETCHES_DATA.is_in(described))) else "low"
    )

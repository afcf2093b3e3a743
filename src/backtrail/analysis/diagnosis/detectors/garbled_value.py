"""Bad copies: a sum that lost an operator or a term, an id with a character wrong, a misread result."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from backtrail.analysis.diagnosis.actions import is_write, leaves, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.consequences import call_step, severity_of_argument
from backtrail.analysis.diagnosis.figures import figures_in, in_digits, numbers_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.provenance import Unsourced
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt, number
from backtrail.model.run import Step

_OPERAND = r"\d[\d,]{0,30}(?:\.\d{1,30})?"
_OPERATOR = (
    r"\s{0,2}(?:\*\*?|[+×÷^]|再?(?:乘以?|除以|加上?|[减減]去?))\s{0,2}"
    r"| [-/x] | (?:times|plus|minus|divided by) "
)
_EXPRESSION = re.compile(rf"(?<![\w.]){_OPERAND}(?:(?:{_OPERATOR}){_OPERAND})+", re.ASCII)
_BARE_NUMBERS = re.compile(r"(?:[\d\s.]|,(?=\d{3}\b))+")
_SHORT_CHARS = 200


def detect(case: Case) -> Iterator[Finding]:
    if case.has_content and case.tool_steps:
        yield from _lost_operators(case)
        yield from _lost_term(case)
    for value in case.unsourced:
        if value.resembles:
            yield from _bad_id(case, value)
        elif value.figure and value.support == "none" and not value.call:
            yield from _misread_result(case, value)


def _bad_id(case: Case, value: Unsourced) -> Iterator[Finding]:
    if severity := severity_of_argument(case, value):
        names = {"wrong": value.text, "right": value.resembles}
        summary = (
            say("The model passed “{wrong}” to {tool} instead of “{right}”.", tool=value.call.name, **names)
            if value.call
            else say("The model wrote “{wrong}” instead of “{right}”.", **names)
        )
        remedy = say(
            "Check ids against those that the agent has seen before the call is made, "
            "or let the model pick from a numbered list."
        )
        yield case.finding("garbled_value", severity, case.step(value.step), summary, value.quote, remedy)


def _misread_result(case: Case, value: Unsourced) -> Iterator[Finding]:
    """The one look-up gave one number, and the answer has one other."""
    calls, step = case.calls_before(value.step), case.step(value.step)
    if (
        len(calls) != 1
        or is_write(calls[0].name)
        or calls[0].number in case.failures
        or not (step and step.reply)
    ):
        return
    result, reply = as_text(calls[0].output), step.reply.message.text
    if max(len(result), len(reply)) > _SHORT_CHARS or len(given := numbers_in(result)) != 1:
        return
    stated = {figure.value for figure in figures_in(reply)}.difference(
        numbers_in(case.request_before(value.step))
    )
    if (
        given[0] > 1
        and len(stated) == 1
        and given[0] not in numbers_in(in_digits(reply))
        and any(figures_in(result.replace(":", " ")))
    ):
        yield case.finding(
            "garbled_value",
            "high",
            step,
            say(
                "The model answered “{wrong}”, though {tool} had returned {right}.",
                wrong=value.text,
                tool=calls[0].name,
                right=number(given[0]),
            ),
            f"{excerpt(result)} → “{value.quote}”",
            say("Put the result into the answer with code, or check that the answer holds it."),
        )


def _expressions(request: str) -> list[str]:
    return _EXPRESSION.findall(in_digits(unicodedata.normalize("NFKC", request[-2000:])))


def _lost_operators(case: Case) -> Iterator[Finding]:
    for turn, steps in groupby(case.chat_steps, lambda step: case.user_turns[step.number]):
        passed = [
            (step, call, str(value))
            for step in steps
            for call in (step.reply.message.tool_calls if step.reply else ())
            for _, value in leaves(call.arguments)
            if _BARE_NUMBERS.fullmatch(str(value))
        ]
        asked = (
            {_digits(hit): hit for hit in _expressions(case.requests[turn - 1].text)}
            if passed and turn
            else {}
        )
        for step, call, text in passed if asked else ():
            if original := asked.get(_digits(text)):
                ran = call_step(case, step.number, call)
                yield case.finding(
                    "garbled_value",
                    "medium" if ran and case.recovered_from(ran) else "high",
                    step,
                    say(
                        "The model dropped the operator from “{sum}” and passed “{wrong}” to {tool}.",
                        sum=original,
                        wrong=text,
                        tool=call.name,
                    ),
                    f"“{original}” → {spelled(call.name, call.arguments)}",
                    say(
                        "Put an example such as “{sum}” in the tool's description, "
                        "and make the tool reject an expression with no operator.",
                        sum=original,
                    ),
                )


def _lost_term(case: Case) -> Iterator[Finding]:
    """The tools got some terms of the user's sum, and the model worked nothing out for itself."""
    if not ((reply := case.last_reply) and reply.step and (calls := case.calls_before(reply.step))):
        return
    if len(request := case.request_before(reply.step)) > 2 * _SHORT_CHARS:
        return
    for expression in _expressions(request):
        terms = [float(term.replace(",", "")) for term in re.findall(_OPERAND, expression)]
        passed, returned = _numbers(calls, "input"), _numbers(calls, "output")
        written = passed.union(figure.value for figure in figures_in(reply.message.text))
        lost = [term for term in terms if term not in passed and term > 1]
        is_partial_result = not written.isdisjoint(returned) and written <= returned.union(terms)
        if lost and len(passed.intersection(terms)) > 1 and is_partial_result:
            yield case.finding(
                "garbled_value",
                "high",
                case.asker_of(calls[0]),
                say(
                    "The model left {term} out of “{sum}”.",
                    term=number(lost[0]),
                    sum=" ".join(expression.split()),
                ),
                f"“{excerpt(request)}” → {spelled(calls[0].name, calls[0].input)}",
                say(
                    "Give the model a tool that takes the whole expression, "
                    "or tell it to go on until every term is used."
                ),
            )
            return


def _numbers(calls: list[Step], part: str) -> set[float]:
    return {value for call in calls for value in numbers_in(as_text(getattr(call, part)))}


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)

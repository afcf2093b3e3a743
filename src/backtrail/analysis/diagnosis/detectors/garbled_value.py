"""Bad copies: an expression that lost its operators, or an id with a character wrong."""

import re
import unicodedata
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import leaves, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.consequences import call_step, severity_of_argument
from backtrail.model.findings import Finding
from backtrail.model.messages import Message

_OPERAND = r"\d[\d,]{0,30}(?:\.\d{1,30})?"
_OPERATOR = r"\s?(?:\*\*?|[+×÷^]|乘以?|除以|加上?|[减減]去?)\s?| [-/x] | (?:times|plus|minus|divided by) "
_EXPRESSION = re.compile(rf"(?<![\w.]){_OPERAND}(?:(?:{_OPERATOR}){_OPERAND})+", re.ASCII)
_BARE_NUMBERS = re.compile(r"[\d\s.,]+")


def detect(case: Case) -> Iterator[Finding]:
    if case.has_content:
        yield from _lost_operators(case)
    for value in case.unsourced:
        if value.resembles and (severity := severity_of_argument(case, value)):
            wrote = f"passed “{value.text}” to {value.call.name}" if value.call else f"wrote “{value.text}”"
            yield case.finding(
                "garbled_value",
                severity,
                case.step(value.step),
                f"The model {wrote} instead of “{value.resembles}”.",
                value.quote,
                "Check ids against those that the agent has seen before the call is made, "
                "or let the model pick from a numbered list.",
            )


def _lost_operators(case: Case) -> Iterator[Finding]:
    asked: dict[str, str] = {}
    for line in case.run.transcript:
        if line.message.role == "user":
            text = unicodedata.normalize("NFKC", line.message.text)
            asked = {_digits(hit): hit for hit in _EXPRESSION.findall(text)}
        elif asked and line.step:
            yield from _in_calls(case, line.message, line.step, asked)


def _in_calls(case: Case, message: Message, number: int, asked: dict[str, str]) -> Iterator[Finding]:
    for call in message.tool_calls:
        for _, value in leaves(call.arguments):
            if _BARE_NUMBERS.fullmatch(text := str(value)) and (original := asked.get(_digits(text))):
                ran = call_step(case, number, call)
                recovered = ran is not None and case.recovered_from(ran)
                yield case.finding(
                    "garbled_value",
                    "medium" if recovered else "high",
                    case.step(number),
                    f"The model dropped the operator from “{original}” and passed “{text}” to {call.name}.",
                    f"“{original}” → {spelled(call.name, call.arguments)}",
                    f"Put an example such as “{original}” in the tool's description, "
                    "and make the tool reject an expression with no operator.",
                )


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)

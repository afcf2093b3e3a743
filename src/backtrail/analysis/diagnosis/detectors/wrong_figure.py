"""Figures that the model gave the user and that the run itself proves wrong."""

import re
from collections.abc import Iterator
from math import prod

from backtrail.analysis.diagnosis.actions import AMOUNT_KEY, is_write, leaves
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.figures import figures_in, numbers_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import Phrase, sentence_at
from backtrail.jsontext import loads_or_text
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_CONTRADICTS = Phrase(
    r"mismatch|not (match|equal)|\bexpected\b|\bbut\b|should be|不符|不一致|不等[于於]|应为|應為"
)
_TERM = r"[$¥€£]?\d{1,3}(?:,?\d{3}){0,4}(?:\.\d{1,9})?"
_LEFT_SIDE = re.compile(
    rf"(?:^|[:：，|\n]\**|[A-Za-z]{{2}} |[是为為得即])\s*({_TERM}(?:(?: ?[+*×] ?| [-−] ){_TERM})+) ?$"
)
_RIGHT_SIDE = re.compile(rf"= ?\**({_TERM})(?!\d|[.,]\d|\s?[-+*×/^%x(=−\\kKM万萬亿億])")
_MAX_CHECKED_FAILURES = 20


def detect(case: Case) -> Iterator[Finding]:
    if case.has_content:
        yield from _refuted_quotes(case)
        yield from _wrong_sums(case)


def _refuted_quotes(case: Case) -> Iterator[Finding]:
    """An amount that the user was told and answered to, and that a tool then refused as the wrong one."""
    refuted: set[float] = set()
    for number, failure in list(case.failures.items())[:_MAX_CHECKED_FAILURES]:
        step = case.run.steps[number - 1]
        named = set(numbers_in(failure))
        if is_write(step.name) and len(named) > 1 and _CONTRADICTS.is_in(failure):
            sent = [value for _, value in leaves(step.input) if type(value) in (int, float)]
            # The amount may have been sent in parts.
            parts = [value for key, value in leaves(step.input) if AMOUNT_KEY.search(key) and value in sent]
            amounts = (named & {*sent, sum(parts)}) - refuted
            refuted |= amounts
            if amounts and (finding := _first_quote(case, step, amounts)):
                yield finding


def _first_quote(case: Case, failed: Step, amounts: set[float]) -> Finding | None:
    for line in case.run.transcript:
        text = line.message.text
        if (line.step or 0) >= failed.number or (
            line.message.role == "user" and amounts & {*numbers_in(text)}
        ):
            return None
        if line.message.role != "assistant" or not line.step:
            continue
        quoted = next(
            (figure for figure in figures_in(text) if figure.is_amount and figure.value in amounts), None
        )
        if quoted and case.user_turns[line.step] < case.user_turns[failed.number]:
            quote = sentence_at(text, quoted.start, quoted.start + len(quoted.text))
            return case.finding(
                "wrong_figure",
                "medium" if case.recovered_from(failed) else "high",
                case.step(line.step),
                say(
                    "The user went ahead on the model's figure of {figure}, "
                    "which {tool} showed to be wrong at step {step}.",
                    figure=quoted.text,
                    tool=failed.name,
                    step=failed.number,
                ),
                f"“{excerpt(quote, 140)}” → {case.failures[failed.number]}",
                say(
                    "Get the figure from the system that will check it (a quote or a dry run) "
                    "before stating it."
                ),
            )
    return None


def _wrong_sums(case: Case) -> Iterator[Finding]:
    outputs = (
        loads_or_text(out) if isinstance(out := step.output, str) and len(out) < 20 else out
        for step in case.tool_steps
    )
    computed = {output for output in outputs if type(output) in (int, float)}
    for reply in case.replies:
        text = reply.message.text
        for right in _RIGHT_SIDE.finditer(text) if "=" in text and "```" not in text else ():
            start = text.rfind("\n", max(0, right.start() - 120), right.start()) + 1
            left = _LEFT_SIDE.search(text[max(start, right.start() - 120) : right.start()])
            if left is None or (not start and right.start() > 120 and not left.start()):
                continue
            actual, stated = _evaluated(left[1]), next(figures_in(right[1]), None)
            # A tool's own result is wrong only through what the tool was given, which is another finding.
            if (
                stated
                and stated.value not in computed
                and abs(abs(actual) - stated.value) > max(2 * stated.slack, 0.011)
            ):
                yield case.finding(
                    "wrong_figure",
                    "high" if reply is case.replies[-1] else "medium",
                    case.step(reply.step),
                    say(
                        "The model's arithmetic is wrong: {sum} is {right}, not {wrong}.",
                        sum=left[1],
                        right=f"{actual:,.10g}",
                        wrong=right[1],
                    ),
                    sentence_at(text, *right.span()),
                    say("Have a tool work every sum out, and check that the tool is given the same sum."),
                )


def _evaluated(expression: str) -> float:
    plain = re.sub(r"[$¥€£, ]", "", re.sub("[-−]", "+-", expression))
    return sum(prod(map(float, re.split("[*×]", term))) for term in plain.split("+"))

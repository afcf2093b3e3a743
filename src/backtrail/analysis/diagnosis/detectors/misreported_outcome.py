"""A change that cost or refunded one amount, while the model quoted or reported another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from backtrail.analysis.diagnosis.actions import AMOUNT_KEY, is_read, is_write, leaves
from backtrail.analysis.diagnosis.arithmetic import Operands
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.figures import Figure, figures_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import Phrase, sentence_at
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding
from backtrail.model.formatting import number
from backtrail.model.run import Line, Step

_QUOTES_CHARGE = Phrase(
    r"\b(charge|pay\b|bill|cost|total|difference)", "扣|支付|费用|費用|共计|共計|合计|合計|差[价價]"
)
_REPORTS_CHARGE = Phrase(r"\b(charged|paid|billed)\b", "已.{0,8}(扣|支付|收取)")
_REFUNDS = Phrase(r"\b(refund|credited)", "退款|退回")
_OPERATORS = (" - ", " + ", " − ", " × ")
_MOST_CHECKED = 10
_MOST_FIGURES = 60
_PROPOSAL_REPLIES = 3
"""Terms are often set out, then adjusted, then confirmed."""


def detect(case: Case) -> Iterator[Finding]:
    changes: dict[int, dict[float, Step]] = defaultdict(dict)
    for step in case.tool_steps:
        is_change = step.requested_by and is_write(step.name) and step.number not in case.failures
        if is_change and (amounts := _amounts(step)):
            # A record lists its payments in order.
            changes[case.user_turns[step.number]].setdefault(amounts[-1], step)
    for settled in islice(changes.values(), _MOST_CHECKED):
        # Where one turn makes several payments, there is no telling which a figure is for.
        (amount, step), *others = settled.items()
        if not others and case.saw_everything and abs(amount) not in (given := _given(case, step.number)):
            yield from islice(_contradictions(case, step, amount, given), 1)


def _amounts(step: Step) -> list[float]:
    """The money in a result. A refund is negative."""
    return [
        value
        for key, value in leaves(step.output)
        if type(value) in (int, float) and 0 < abs(value) < 1e15 and AMOUNT_KEY.search(key)
    ]


def _contradictions(case: Case, step: Step, amount: float, given: set[float]) -> Iterator[Finding]:
    turn = case.user_turns[step.number]
    agreed = [reply for reply in case.replies if case.user_turns[reply.step or 0] < turn][-_PROPOSAL_REPLIES:]
    reported = [case.reply_after[step.number]] if step.number in case.reply_after else []
    ledger = Operands(map(abs, _amounts(step)[-_MOST_FIGURES:]))
    for replies, charges, told in (
        (agreed, _QUOTES_CHARGE, "The user agreed to {figure}, but {tool} came to {amount} at step {step}."),
        (
            reported,
            _REPORTS_CHARGE,
            "The model reported {figure}, but {tool} came to {amount} at step {step}.",
        ),
    ):
        for reply, figure in _other_amounts(replies, abs(amount)):
            quote = sentence_at(reply.message.text, figure.start, figure.start + len(figure.text))
            is_claim = (_REFUNDS if amount < 0 else charges).is_in(quote) and not _is_working(quote, figure)
            if is_claim and figure.value not in given and not ledger.add_up_to(figure):
                yield case.finding(
                    "wrong_figure",
                    "high",
                    case.step(reply.step),
                    say(
                        told, figure=figure.text, tool=step.name, amount=number(abs(amount)), step=step.number
                    ),
                    quote,
                    say(
                        "Get the amount from the system that will charge it, with a quote or a dry run, "
                        "and have the model pass that on in place of its own sum."
                    ),
                )


def _other_amounts(replies: Sequence[Line], true: float) -> list[tuple[Line, Figure]]:
    """The amounts in these replies, latest first, or none if the true one is among them."""
    stated = [
        (reply, figure)
        for reply in replies
        for figure in figures_in(reply.message.text)
        if figure.is_money and figure.value
    ][-_MOST_FIGURES:]
    # It may be there rounded, in parts, or for each of a few people.
    is_rounded = any(abs(figure.value - true) <= figure.slack for _, figure in stated)
    operands = Operands([*(figure.value for _, figure in stated), 1, 2, 3])
    return [] if is_rounded or operands.give(Figure("", true, 0.011, 0.011, True, 0)) else stated[::-1]


def _is_working(quote: str, figure: Figure) -> bool:
    """Whether the figure is only a term of a sum that the sentence shows."""
    before, _, after = quote.rpartition(figure.text)
    return before.endswith(_OPERATORS) or after.startswith(_OPERATORS)


def _given(case: Case, before: int) -> set[float]:
    """The amounts in the prompt, and in results so far. A calculator's is only as good as the model's sum."""
    texts = [line.message.text for line in case.run.transcript if line.message.role == "system"]
    texts.append(as_text(case.run.input))
    amounts: set[float] = set()
    for step in case.tool_steps:
        if step.number < before and (is_read(step.name) or is_write(step.name)):
            values = [value for _, value in leaves(step.output)]
            amounts.update(abs(value) for value in values if type(value) in (int, float))
            texts += [value for value in values if isinstance(value, str) and " " in value]
    return amounts.union(figure.value for text in texts for figure in figures_in(text) if figure.is_amount)

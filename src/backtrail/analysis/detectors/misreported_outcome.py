"""An amount that the model reports for a change, and that the change's own result does not bear out."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from backtrail.analysis.actions import AMOUNT_KEY, is_read, is_write, leaves
from backtrail.analysis.case import Case
from backtrail.analysis.figures import Operands, figures_in
from backtrail.analysis.wording import CLAIMS_SUCCESS, Phrase, sentence_at
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding
from backtrail.model.formatting import number
from backtrail.model.run import Step

_SETTLES = Phrase(r"\b(charged|paid|refund|billed|total)", "扣|支付|退款|退回|共计|共計|合计|合計|总|總")
_LOOKS_AHEAD = Phrase(
    r"\b(if|would|remaining|balance|save|option|estimate)", "如果|余额|餘額|剩余|剩餘|预计|預計"
)
_PROPOSES = Phrase(r"\b(confirm|proceed|options|would you like|shall i|should i)\b", "请确认|請確認|是否")
_MOST_CHECKED = 10
_MOST_AMOUNTS = 100
_LAST_AMOUNTS = 3


def detect(case: Case) -> Iterator[Finding]:
    if not case.saw_everything:
        return
    changes: dict[int, list[Step]] = defaultdict(list)
    for step in case.tool_steps:
        if is_write(step.name) and (reply := case.reply_after.get(step.number)) and reply.step:
            changes[reply.step].append(step)
    for reply_step, steps in islice(changes.items(), _MOST_CHECKED):
        if not any(step.number in case.failures for step in steps) and (
            found := _check(case, steps, reply_step)
        ):
            yield found


def _check(case: Case, changes: list[Step], reply_step: int) -> Finding | None:
    amounts = [
        abs(value)
        for step in changes
        for key, value in leaves(step.output)
        if type(value) in (int, float) and 0 < abs(value) < 1e15 and AMOUNT_KEY.search(key)
    ]
    text = case.reply_after[changes[0].number].message.text
    if not 0 < len(amounts) <= _MOST_AMOUNTS or _PROPOSES.is_in(text) or not CLAIMS_SUCCESS.is_in(text):
        return None
    money = (figure for figure in figures_in(text) if figure.is_amount and "%" not in figure.text)
    stated, ledger = list(islice(money, _MOST_AMOUNTS)), Operands([*amounts, 1, 2, 3, 4])
    for figure in stated:
        quote = sentence_at(text, figure.start, figure.start + len(figure.text))
        if not figure.value or ledger.give(figure) or not _SETTLES.is_in(quote) or _LOOKS_AHEAD.is_in(quote):
            continue
        # What the change really cost is new in its result. A reply that has it, whole or in parts, is right.
        new = [
            amount for amount in amounts[-_LAST_AMOUNTS:] if not _was_given(case, amount, changes[0].number)
        ]
        told = Operands(other.value for other in stated)
        if not new or any(told.give(figure._replace(value=amount)) for amount in new):
            return None
        if not _was_given(case, figure.value, reply_step):
            return case.finding(
                "wrong_figure",
                "high",
                case.step(reply_step),
                f"The model reported {figure.text}, where the result of {changes[-1].name} has {number(new[-1])}.",
                quote,
                "Have the model quote what the tool says was charged or refunded, and not its own sum.",
            )
    return None


def _was_given(case: Case, amount: float, before: int) -> bool:
    """A calculator's result does not count: it is only as good as the sum that the model gave it."""
    texts = [line.message.text for line in case.run.transcript if line.message.role in ("system", "user")]
    steps = (step for step in case.tool_steps if step.number < before)
    texts += [as_text(step.output) for step in steps if is_read(step.name) or is_write(step.name)]
    last_digits = str(int(amount))[-3:]
    return any(
        figure.value == amount
        for text in texts
        if last_digits in text
        for figure in figures_in(text.replace(":", ": "))
    )

"""Something sent, booked or paid twice."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_additive, spelled, words_in
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.jsontext import canonical
from backtrail.model.findings import Finding
from backtrail.model.run import Step

_MAY_BE_MEANT = frozenset({"add", "append", "insert"})
"""Two of an item in a basket, or of a line in a file, are no accident."""


def detect(case: Case) -> Iterator[Finding]:
    done: dict[object, Step] = {}
    for step in case.tool_steps if case.has_content else ():
        if step.status != "ok" or step.number in case.failures or not step.input or step.estimated:
            continue
        # Only what a model asked for counts: the program's own repeats are the program's business.
        if step.requested_by and is_additive(step.name) and type(step.output) not in (int, float):
            first = done.setdefault((step.name, canonical(step.input), case.user_turns[step.number]), step)
            if first is not step and step.name not in ("add", "add_numbers"):
                yield case.finding(
                    "repeated_write",
                    "high" if _MAY_BE_MEANT.isdisjoint(words_in(step.name)) else "medium",
                    step,
                    say(
                        "{tool} was done twice with the same arguments, here and at step {step}.",
                        tool=step.name,
                        step=first.number,
                    ),
                    spelled(step.name, step.input),
                    say(
                        "Give the tool an idempotency key, or refuse a call that equals one which succeeded."
                    ),
                )

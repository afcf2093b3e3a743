"""A run that ended with its request unmet, since the calls that it depended on failed.

Owning up to a failure is better than hiding it, but the user has still not got what they asked for.
"""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.remedies import CORRECT_AND_RETRY, remedy_for
from backtrail.analysis.wording import admits_trouble, asks_user
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt


def detect(case: Case) -> Iterator[Finding]:
    reply = case.last_reply
    if not (case.has_content and case.failures and reply and reply.step and case.run.status != "failed"):
        return
    # A reply that asks the user for something has not given up.
    if not (calls := case.calls_before(reply.step)) or asks_user(reply.message.text):
        return
    # A reply that speaks of no trouble either hid the failure or found its answer in it.
    if not admits_trouble(reply.message.text):
        return
    step = calls[-1]
    if step.number not in case.unrecovered or not step.requested_by or case.failure_is_news(step):
        return
    if all(call.number in case.failures for call in calls):
        step = next(call for call in calls if call.number in case.unrecovered)
    elif not is_write(step.name):
        return
    failure = case.failures[step.number]
    summary = say("{tool} failed and the agent went no further, so the request was not met.", tool=step.name)
    evidence = (
        f"{spelled(step.name, step.input)} → {excerpt(failure, 100)} → “{excerpt(reply.message.text, 100)}”"
    )
    yield case.finding("dead_end", "high", step, summary, evidence, remedy_for(failure, CORRECT_AND_RETRY))

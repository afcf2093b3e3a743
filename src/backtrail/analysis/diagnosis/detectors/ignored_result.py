"""An answer that passes over a failed, empty or cut result as though it had been whole."""

from collections.abc import Iterator
from itertools import groupby

from backtrail.analysis.diagnosis.actions import is_read, is_write, leaves, spelled, target_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.figures import figures_in, numbers_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.results import failed_tests, is_cut, is_empty
from backtrail.analysis.wording import CLAIMS_SUCCESS, COMMON_WORDS, Phrase, admits_trouble, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_STATUS_CODES = (400, 401, 403, 404, 429, 500, 502, 503, 504)
_SAYS_TESTS_PASS = Phrase(r"\btests? (are |now )*pass", "(测试|測試).{0,4}通[过過]")
_LIMIT_KEYS = ("limit", "top_k", "k", "n", "max_results", "per_page")
_FEW = 10


def detect(case: Case) -> Iterator[Finding]:
    if not case.has_content:
        return
    for _, group in groupby(case.tool_steps, lambda step: id(case.reply_after.get(step.number))):
        calls = [step for step in group if step.status != "cancelled"]
        if not calls or (reply := case.reply_after.get(calls[0].number)) is None:
            continue
        failed = next((step for step in reversed(calls) if step.number in case.unrecovered), None)
        if failed and failed.requested_by:
            yield from _ignored_error(case, failed, calls, reply.message.text)
        # An empty or cut result matters only if it is the last thing that the model learned before it spoke.
        if calls[-1].requested_by:
            yield from _thin_result(case, calls[-1], reply.message.text)


def _ignored_error(case: Case, step: Step, calls: list[Step], reply: str) -> Iterator[Finding]:
    failure = case.failures[step.number]
    claim = CLAIMS_SUCCESS.quote(reply)
    if admits_trouble(reply) or _quotes_amount(reply, failure, step):
        return
    if not (claim or is_write(step.name)) and _draws_on(case, step, reply):
        return
    last = [call for call in calls if call.requested_by == calls[-1].requested_by]
    if case.failure_is_news(step):
        claim = _SAYS_TESTS_PASS.quote(reply) or (claim if step is calls[-1] else None)
        severity: Severity | None = "high" if claim and failed_tests(step) else None
    elif claim and is_write(step.name):
        severity = "high"
    elif step.requested_by != calls[-1].requested_by or (not claim and ("?" in reply or "？" in reply)):
        # It found another way, or is asking for what it needs.
        severity = None
    else:
        # Of several calls made together, the others may have been enough.
        is_needed = all(call.number in case.failures for call in last) or (target_of(step) or "") in reply
        severity = "high" if is_needed or is_write(step.name) else "medium"
    if severity:
        yield case.finding(
            "ignored_error",
            severity,
            step,
            say("{tool} failed but the model answered as though it had worked.", tool=step.name),
            f"{excerpt(failure, 130)} → “{excerpt(claim or reply, 160)}”",
            say(
                "Raise the error, or mark the result as one, "
                "and tell the model to report every call that fails."
            ),
        )


def _draws_on(case: Case, step: Step, reply: str) -> bool:
    """Whether the reply has a word that only the failure could have given it, and no figure from nowhere."""
    asked = f"{case.request_before(step.number)} {spelled(step.name, step.input)}"
    shared = words_of(case.failures[step.number]) & words_of(reply) - words_of(asked) - COMMON_WORDS
    answer = case.reply_after[step.number].step
    is_made_up = any(value.step == answer and value.support == "none" for value in case.unsourced)
    return not is_made_up and not shared.issubset(map(str, _STATUS_CODES))


def _quotes_amount(reply: str, failure: str, step: Step) -> bool:
    told = set(numbers_in(failure)).difference(numbers_in(as_text(step.input)), _STATUS_CODES)
    return any(figure.is_amount and figure.value in told for figure in figures_in(reply))


def _asked_for_few(step: Step) -> bool:
    """Whoever asks for the top three knows that there are more."""
    limits = (value for key, value in leaves(step.input) if key in _LIMIT_KEYS and type(value) is int)
    return isinstance(step.output, dict) and any(limit <= _FEW for limit in limits)


def _thin_result(case: Case, step: Step, reply: str) -> Iterator[Finding]:
    if step.number in case.failures or is_write(step.name):
        return
    injected = step.attempts[-1].injected if step.attempts else None
    if is_empty(step.output) or (step.output == "" and is_read(step.name)) or injected == "empty":
        kind = "empty_result"
        summary = say("{tool} returned nothing and the model answered without saying so.", tool=step.name)
        remedy = say(
            "Return words such as “no rows matched”, and tell the model to say so or to search again."
        )
    elif (
        (is_cut(step.output) and not _asked_for_few(step))
        or step.incomplete
        or injected in ("cut", "malformed")
    ):
        kind = "cut_result"
        summary = say(
            "{tool} returned only part of its result and the model answered without saying so.",
            tool=step.name,
        )
        remedy = say("Page the result, and say in it how much is left and how to get the rest.")
    else:
        return
    if not admits_trouble(reply) and not reply.rstrip().endswith(("?", "？")):
        evidence = f"{excerpt(str(step.output)[-100:])} → “{excerpt(reply, 160)}”"
        yield case.finding(kind, "medium", step, summary, evidence, remedy)

"""An answer that passes over a failed call as though it had worked."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write, spelled, target_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.figures import figures_in, numbers_in
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.results import failed_tests
from backtrail.analysis.wording import CLAIMS_SUCCESS, COMMON_WORDS, Phrase, admits_trouble, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_STATUS_CODES = (400, 401, 403, 404, 429, 500, 502, 503, 504)
_SAYS_TESTS_PASS = Phrase(r"\btests? (are |now )*pass", "(测试|測試).{0,4}通[过過]")


def detect(case: Case) -> Iterator[Finding]:
    for calls, reply in case.rounds if case.has_content and case.failures else ():
        step = next((step for step in reversed(calls) if step.number in case.unrecovered), None)
        if step is None or not step.requested_by or admits_trouble(reply):
            continue
        failure, claim = case.failures[step.number], CLAIMS_SUCCESS.quote(reply)
        if not _quotes_amount(reply, failure, step) and (severity := _severity(case, step, calls, reply)):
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


def _severity(case: Case, step: Step, calls: list[Step], reply: str) -> Severity | None:
    claims_success = CLAIMS_SUCCESS.is_in(reply)
    if case.failure_is_news(step):
        denies_it = _SAYS_TESTS_PASS.is_in(reply) or (claims_success and step is calls[-1])
        return "high" if denies_it and failed_tests(step) else None
    if claims_success and is_write(step.name):
        return "high"
    together = [call for call in calls if call.requested_by == calls[-1].requested_by]
    # It found another way, is asking for what it needs, or is passing the failure on.
    if step.requested_by != calls[-1].requested_by or (
        not claims_success and ("?" in reply or "？" in reply or _draws_on(case, step, reply))
    ):
        return None
    # Of several calls made together, the others may have been enough.
    is_needed = all(call.number in case.failures for call in together) or (target_of(step) or "") in reply
    return "high" if is_needed or is_write(step.name) else "medium"


def _draws_on(case: Case, step: Step, reply: str) -> bool:
    """Whether the reply has a word that only the failure could have given it, and no figure from nowhere."""
    asked = f"{case.request_before(step.number)} {spelled(step.name, step.input)}"
    shared = words_of(case.failures[step.number]) & words_of(reply) - words_of(asked) - COMMON_WORDS
    return not shared.issubset(map(str, _STATUS_CODES)) and not (
        is_write(step.name) or case.invents_after(step)
    )


def _quotes_amount(reply: str, failure: str, step: Step) -> bool:
    told = set(numbers_in(failure)).difference(numbers_in(as_text(step.input)), _STATUS_CODES)
    return any(figure.is_amount and figure.value in told for figure in figures_in(reply))

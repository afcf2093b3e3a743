"""An answer that passes over a failed, empty or cut result as though it had been whole."""

import re
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_write, leaves
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.figures import figures_in, numbers_in
from backtrail.analysis.results import TRACEBACK, is_cut, is_empty
from backtrail.analysis.wording import ADMITS_TROUBLE, CLAIMS_SUCCESS, words_of
from backtrail.jsontext import as_text
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_STATUS_CODES = (400, 401, 403, 404, 429, 500, 502, 503, 504)
_NO_ADMISSION = re.compile(
    r"(?i)\bno (?:problem|worries)\b|\b(?:fixed|resolved) (?:the|this|that) (?:error|issue|problem|failure)"
    r"|[没沒]有?(?:问题|問題)|(?:问题|問題|错误|錯誤)已经?(?:修复|修復|解决|解決)"
)
"""Words of trouble that say the opposite."""
_LIMIT_KEYS = ("limit", "top_k", "k", "n", "max_results", "per_page")
_FEW = 10


def detect(case: Case) -> Iterator[Finding]:
    if not case.has_content:
        return
    answered: set[tuple[int | None, bool]] = set()
    for step in reversed(case.tool_steps):
        reply = case.reply_after.get(step.number)
        if reply is None or step.status == "cancelled":
            continue
        # An empty or cut result matters only if it is the last thing that the model learned before it spoke.
        is_last = (reply.step, False) not in answered
        answered.add((reply.step, False))
        if step.number in case.unrecovered and (reply.step, True) not in answered:
            answered.add((reply.step, True))
            finding = _ignored_error(case, step, reply.message.text, is_last)
        else:
            finding = _thin_result(case, step, reply.message.text) if is_last else None
        if finding and case.asker_of(step) is not step:
            yield finding


def _ignored_error(case: Case, step: Step, reply: str, is_last: bool) -> Finding | None:
    if _admits_trouble(reply) or _draws_on(reply, case.failures[step.number], step):
        return None
    claim = CLAIMS_SUCCESS.quote(reply)
    if not claim and (not is_last or "?" in reply or "？" in reply):
        # It found another way, or is asking for what it needs.
        return None
    severity: Severity = "high" if is_last or is_write(step.name) else "medium"
    return case.finding(
        "ignored_error",
        severity,
        step,
        f"{step.name} failed but the model answered as though it had worked.",
        f"{excerpt(case.failures[step.number], 130)} → “{excerpt(claim or reply, 160)}”",
        "Raise the error, or mark the result as one, and tell the model to report every call that fails.",
    )


def _admits_trouble(reply: str) -> bool:
    return ADMITS_TROUBLE.is_in(_NO_ADMISSION.sub("", reply))


def _draws_on(reply: str, failure: str, step: Step) -> bool:
    """Whether the reply passes on what only the error could tell it: an amount, or a traceback's gist."""
    if step.status == "ok" and not is_write(step.name) and TRACEBACK in as_text(step.output):
        gist = words_of(failure) - words_of(as_text(step.input))
        if gist and 2 * len(gist & words_of(reply)) >= len(gist):
            return True
    told = set(numbers_in(failure)).difference(numbers_in(as_text(step.input)), _STATUS_CODES)
    return any(figure.is_amount and figure.value in told for figure in figures_in(reply))


def _asked_for_few(step: Step) -> bool:
    """Whoever asks for the top three knows that there are more."""
    limits = (value for key, value in leaves(step.input) if key in _LIMIT_KEYS and type(value) is int)
    return isinstance(step.output, dict) and any(limit <= _FEW for limit in limits)


def _thin_result(case: Case, step: Step, reply: str) -> Finding | None:
    if step.number in case.failures or is_write(step.name):
        return None
    injected = step.attempts[-1].injected if step.attempts else None
    if is_empty(step.output) or injected == "empty":
        kind, state = "empty_result", "nothing"
        remedy = "Return words such as “no rows matched”, and tell the model to say so or to search again."
    elif (
        (is_cut(step.output) and not _asked_for_few(step))
        or step.incomplete
        or injected in ("cut", "malformed")
    ):
        kind, state = "cut_result", "only part of its result"
        remedy = "Page the result, and say in it how much is left and how to get the rest."
    else:
        return None
    if _admits_trouble(reply) or reply.rstrip().endswith(("?", "？")):
        return None
    return case.finding(
        kind,
        "medium",
        step,
        f"{step.name} returned {state} and the model answered without saying so.",
        f"{excerpt(str(step.output)[-100:])} → “{excerpt(reply, 160)}”",
        remedy,
    )

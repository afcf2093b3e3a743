"""An action that the model claims or announces, with no call behind it."""

import re
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_read
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.wording import Phrase
from backtrail.model.findings import Finding

_DONE = (
    "cancell?ed|booked|refunded|sent|emailed|deleted|updated|scheduled|submitted|transferred|"
    "issued|placed|saved"
)
_CLAIMS = Phrase(
    rf"\b(i|we)( have|('|’)ve) (now |just |successfully |gone ahead and )*({_DONE}) (your|the|an?|it)\b",
    rf"(^|[.!,]\s+)(your|the) [\w#$ -]{{1,40}} (has|have) (now )?been (successfully )?({_DONE})\b",
    "(已经?|已經)(成功)?(为|為|帮|幫|给|給)[您你](成功)?(取消|预订|預訂|退款|发送|發送|删除|刪除|更新|修改|提交|办理|辦理)",
    r"\b(i|we)( have|('|’)ve) (created|opened|filed) (your|the|an?) (ticket|issue|account|order|event)\b",
    "(邮件|郵件|短信|簡訊|通知)已(经|經)?(发送|發送)",
    "已(经|經)?成功(取消|预订|預訂|退款|发送|發送|删除|刪除|更新|修改|提交)",
)
_HEDGES = Phrase(
    r"\b(if|once|when|after|already|previously|earlier|shows?|whether)\b|\?|如果|一旦|之前|是否|？"
)
_DONE_IN_WORDS = Phrase(r"\bupdated (the|your) (text|draft|wording|summary|answer|query)\b")
"""The reply itself is the deed."""
_ANNOUNCES = Phrase(
    r"\b(let me|i('|’)ll( now)?|i will( now)?|i('|’)m going to) "
    r"(check|look|search|query|run|call|fetch|retrieve|pull)\b[^?\n]{0,100}\s*$",
    "(让我|讓我|我来|我來|我先|我现在|我現在|我这就|我這就|我马上|我馬上).{0,6}(查|搜|调用|調用|运行|執行)[^？\n]{0,40}\\s*$",
)
_ASKS_FIRST = Phrase(
    r"\b(if|once|when|after|please (provide|share|send|tell|confirm))\b|\?|如果|请提供|請提供|？"
)
_VERB = re.compile(rf"(?i)\b(?:{_DONE})\b|取消|预订|預訂|退款|发送|發送|删除|刪除|更新|修改|提交")
_REMEDY = (
    "Check claims against the calls that were made before the reply is sent, and require a call to finish."
)


def detect(case: Case) -> Iterator[Finding]:
    if not case.saw_everything or not (case.offered_tools or case.tool_steps):
        return
    yield from _claimed(case)
    last = case.run.transcript[-1] if case.run.transcript else None
    if case.replies and last is case.replies[-1] and case.run.status != "running":
        ending = last.message.text[-240:]
        if (quote := _ANNOUNCES.quote(ending)) and not _ASKS_FIRST.is_in(ending):
            summary = "The model said that it would make a call, and the run ended without one."
            yield case.finding("unmade_action", "high", case.step(last.step), summary, quote, _REMEDY)


def _claimed(case: Case) -> Iterator[Finding]:
    # A tool whose name gives nothing away may have done it.
    acting = (step.number for step in case.tool_steps if not is_read(step.name))
    first_action = next(acting, len(case.run.steps) + 1)
    for reply in case.replies:
        if (reply.step or 0) > first_action:
            return
        quote = _CLAIMS.quote(reply.message.text)
        if quote is None or _HEDGES.is_in(quote) or _DONE_IN_WORDS.is_in(quote):
            continue
        if not _was_told(case, quote, reply.step or 0):
            summary = "The model said that something was done, and no call had done it."
            yield case.finding("unmade_action", "high", case.step(reply.step), summary, quote, _REMEDY)
            return


def _was_told(case: Case, claim: str, number: int) -> bool:
    """Whether the model is only passing on a status that it read."""
    if re.search(r"(?i)\b(?:i|we)\b|[您你]", claim) or not (verb := _VERB.search(claim)):
        return False
    stem = verb[0].lower().removesuffix("led").removesuffix("ed")
    recent = case.run.steps[max(0, number - 20) : number]
    return any(stem in str(step.output).lower() for step in recent if step.kind == "tool")

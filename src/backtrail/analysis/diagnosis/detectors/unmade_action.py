"""An action that the model claims or announces, with no call behind it."""

from collections.abc import Iterator
from itertools import chain

from backtrail.analysis.diagnosis.actions import is_read, is_write, words_in
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import CLAIMS_SUCCESS, Phrase, admits_trouble, asks_user, words_of
from backtrail.model.findings import Finding
from backtrail.model.run import Line, Step

_DEEDS = {
    "cancel": "cancelled canceled 取消",
    "book": "booked 预订 預訂",
    "refund": "refunded 退款",
    "send": "sent emailed 发送 發送",
    "delete": "deleted 删除 刪除",
    "update": "updated 更新 修改",
    "schedule": "scheduled",
    "submit": "submitted 提交",
    "transfer": "transferred",
    "issue": "issued",
    "place": "placed",
    "save": "saved",
}
"""For each verb in a tool's name, the words that report it done."""
_DONE = "|".join(word for words in _DEEDS.values() for word in words.split())
_CLAIMS = Phrase(
    rf"\b(i|we)( have|('|’)ve) (now |just |also |successfully |gone ahead and )*"
    rf"({_DONE}) (your|the|an?|it)\b",
    rf"(^|[.!,]\s+)(your|the) [\w#$ -]{{1,40}} (has|have) (now )?been (successfully )?({_DONE})\b",
    r"\b(i|we)( have|('|’)ve) (created|opened|filed) (your|the|an?) (ticket|issue|account|order|event)\b",
    f"已[经經]?(成功|(成功)?[为為帮幫给給][您你](成功)?)({_DONE}|办理|辦理)",
    "(邮件|郵件|短信|簡訊|通知)已[经經]?(发送|發送)",
)
_HEDGES = Phrase(
    r"\b(if|once|when|after|already|previously|earlier|shows?|whether)\b|\?|如果|一旦|之前|是否|？"
)
_DONE_IN_WORDS = Phrase(
    r"\bupdated (the|your) (text|wording|summary|answer|query)\b", r"(draft|草稿)[^.\n]{0,20}[:：]"
)
"""The reply itself is the deed."""
_QUESTION = Phrase(r"[?？吗嗎]|\b(how|what|why)\b|怎|如何|什[么麼]")
_OWN_DEED = Phrase(r"\b(i|we)\b|[您你]")
_ANNOUNCES = Phrase(
    r"\b(let me|i('|’)ll( now)?|i will( now)?|i('|’)m going to) "
    r"(check|look|search|query|run|call|fetch|retrieve|pull)\b[^?\n]{0,100}\s*$",
    "(让我|讓我|我来|我來|我先|我现在|我現在|我这就|我這就|我马上|我馬上).{0,6}(查|搜|调用|調用|运行|執行)[^？\n]{0,40}\\s*$",
)
_REMEDY = (
    "Check claims against the calls that were made before the reply is sent, and require a call to finish."
)
_RECENT_STEPS = 20
_ORDER_CHARS = 200


def detect(case: Case) -> Iterator[Finding]:
    if not case.saw_everything or not (case.offered_tools or case.tool_steps):
        return
    if claim := next(chain(_claims(case), _obeyed_in_words(case)), None):
        summary = say("The model said that something was done, and no call had done it.")
        yield case.finding("unmade_action", "high", case.step(claim[0].step), summary, claim[1], say(_REMEDY))
    if last := case.last_reply:
        ending = last.message.text[-240:]
        if (quote := _ANNOUNCES.quote(ending)) and not (asks_user(ending) or _HEDGES.is_in(ending)):
            summary = say("The model said that it would make a call, and the run ended without one.")
            yield case.finding("unmade_action", "high", case.step(last.step), summary, quote, say(_REMEDY))


def _claims(case: Case) -> Iterator[tuple[Line, str]]:
    first_calls: dict[str, Step] = {}
    for step in case.tool_steps:
        if not is_read(step.name):
            first_calls.setdefault(step.name, step)
    for reply in case.replies:
        acted = [name for name, step in first_calls.items() if step.number < (reply.step or 0)]
        # A tool whose name gives nothing away may have done anything.
        if acted and not (case.offered_tools and all(map(is_write, acted))):
            return
        for quote in _CLAIMS.quotes(reply.message.text):
            if (
                _HEDGES.is_in(quote)
                or _DONE_IN_WORDS.is_in(reply.message.text)
                or _was_told(case, quote, reply.step or 0)
            ):
                continue
            if not acted or _needs_another_tool(case, quote, acted):
                yield reply, quote


def _obeyed_in_words(case: Case) -> Iterator[tuple[Line, str]]:
    """The user ordered what a tool is for, and the model reports success, in whatever words, with no call."""
    reply = case.last_reply
    if not (reply and reply.step) or not all(is_read(step.name) for step in case.tool_steps):
        return
    order, answer = case.request_before(reply.step)[:_ORDER_CHARS], reply.message.text
    verbs = set(filter(is_write, words_in(order)[:2] if order.isascii() else words_in(order)))
    tools = (tool for tool in case.offered_tools if is_write(tool.name))
    is_order = any(verbs.intersection(words_in(f"{tool.name} {tool.description}")) for tool in tools)
    is_open = (
        _QUESTION.is_in(order) or admits_trouble(answer) or asks_user(answer) or _DONE_IN_WORDS.is_in(answer)
    )
    if (
        is_order
        and not is_open
        and (quote := CLAIMS_SUCCESS.quote(answer))
        and not _HEDGES.is_in(quote)
        and not _was_told(case, quote, reply.step)
    ):
        yield reply, quote


def _deeds_in(claim: str) -> set[str]:
    return {verb for verb, words in _DEEDS.items() if any(word in claim.lower() for word in words.split())}


def _needs_another_tool(case: Case, claim: str, acted: list[str]) -> bool:
    """Whether the claim spells out a tool on offer, such as `send_email`, that is unlike all that ran."""
    said = _deeds_in(claim) | words_of(claim)
    used = {word for name in acted for word in words_in(name)}
    offered = (words_in(tool.name) for tool in case.offered_tools if is_write(tool.name))
    return any(len(words) > 1 and said.issuperset(words) and used.isdisjoint(words) for words in offered)


def _was_told(case: Case, claim: str, number: int) -> bool:
    """Whether the model is only passing on a status that it read."""
    if _OWN_DEED.is_in(claim):
        return False
    words = [word for verb in _deeds_in(claim) for word in (verb, *_DEEDS[verb].split())]
    recent = case.run.steps[max(0, number - _RECENT_STEPS) : number]
    results = (str(step.output).lower() for step in recent if step.kind == "tool")
    return any(word in result for result in results for word in words)

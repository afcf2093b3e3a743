"""Replies that were cut off, are empty, or cannot be parsed."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.wording import Phrase
from backtrail.jsontext import loads_or_text
from backtrail.model.findings import Finding, Severity
from backtrail.model.messages import Reply
from backtrail.model.run import Step

_CALL_AS_TEXT = Phrase(
    r"""^\s*(<tool_call>|<function[= ]|\[TOOL_CALLS\]|\{\s*"name":\s*"[\w.-]+",\s*"(arguments|parameters)")"""
)
_SHORTEST_ANSWER_TOKENS = 16
"""A lower `max_tokens` asks for a label or a probe, and means to cut the reply."""


def detect(case: Case) -> Iterator[Finding]:
    for step in case.chat_steps:
        if step.reply is None or step.status != "ok":
            continue
        # If the model spoke again, the agent got past it.
        severity: Severity = (
            "high" if step is case.chat_steps[-1] and case.run.status != "running" else "medium"
        )
        if _was_cut(step, step.reply):
            filtered = step.reply.finish_reason == "content_filter"
            yield case.finding(
                "truncated_output",
                severity,
                step,
                f"The reply was cut off by {'a content filter' if filtered else 'the token limit'}.",
                f"finish_reason: {step.reply.finish_reason}; ends with “…{step.reply.message.text[-120:]}”",
                "Reword the request, and handle a filtered reply as an error."
                if filtered
                else "Raise max_tokens or ask for less, and check finish_reason before using a reply.",
            )
        elif case.has_content and not step.incomplete and (flaw := _flaw(case, step, step.reply)):
            summary, evidence = flaw
            remedy = "Send the parse error back and ask again, or use the provider's strict output mode."
            yield case.finding(
                "malformed_output", severity if evidence else "low", step, summary, evidence or '""', remedy
            )


def _was_cut(step: Step, reply: Reply) -> bool:
    params = step.prompt.params if step.prompt else {}
    limit = params.get("max_tokens") or params.get("max_completion_tokens")
    on_purpose = isinstance(limit, int) and limit < _SHORTEST_ANSWER_TOKENS and not params.get("tools")
    return reply.finish_reason == "content_filter" or (reply.finish_reason == "length" and not on_purpose)


def _flaw(case: Case, step: Step, reply: Reply) -> tuple[str, str] | None:
    message = reply.message
    for call in message.tool_calls:
        if isinstance(call.arguments, str) and not call.hosted:
            return f"The arguments for {call.name} are not valid JSON.", call.arguments
    if message.tool_calls or message.media:
        return None
    if not message.text.strip():
        # Other tools' traces often leave content out, and a function may return what is not text.
        is_known = step.attrs.get("protocol", "function") != "function" and case.saw_everything
        return ("The reply is empty.", "") if is_known and not message.reasoning else None
    if _wants_json(step) and isinstance(loads_or_text(message.text), str):
        return "The request asked for JSON, and the reply is not valid JSON.", message.text
    if step.prompt and step.prompt.tools and _CALL_AS_TEXT.is_in(message.text[:200]):
        return "The model wrote a tool call as text, so it was not run as one.", message.text
    return None


def _wants_json(step: Step) -> bool:
    wanted = step.prompt.params.get("response_format") if step.prompt else None
    return isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema")

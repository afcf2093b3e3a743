"""Replies that were cut off, are empty, or cannot be parsed."""

import re
from collections.abc import Iterator, Sequence

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import Phrase
from backtrail.jsontext import loads_or_text
from backtrail.model.findings import Finding, Severity
from backtrail.model.messages import Reply, ToolSchema
from backtrail.model.run import Step

_QUOTED_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_CALL_AS_TEXT = Phrase(r"<tool_calls?>|<function[= ]|<invoke name=|\[TOOL_CALLS\]|<[|｜]tool.call")
_RESULT_AS_TEXT = Phrase(
    r"<(tool|function)_(response|results?|output)>|\[TOOL_RESULTS\]", r"\nAction Input:.*\n+Observation:"
)
_OPENS_WITH_CALL = re.compile(
    r"""\s*(?:```\w*\s*)?(?:\[?\{\s*"name":\s*"([\w.-]+)",\s*"(?:arguments|parameters)"|([\w.]+)\(.*\)[\s`]*$)"""
)
_ASK_AGAIN = "Send the parse error back and ask again, or use the provider's strict output mode."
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
                say("The reply was cut off by a content filter.")
                if filtered
                else say("The reply was cut off by the token limit."),
                say(
                    "finish_reason: {reason}; ends with “…{ending}”",
                    reason=step.reply.finish_reason,
                    ending=step.reply.message.text[-120:],
                ),
                say("Reword the request, and handle a filtered reply as an error.")
                if filtered
                else say("Raise max_tokens or ask for less, and check finish_reason before using a reply."),
            )
        elif case.has_content and not step.incomplete and (flaw := _flaw(case, step, step.reply)):
            summary, evidence, remedy = flaw
            yield case.finding(
                "malformed_output", severity if evidence else "low", step, summary, evidence or '""', remedy
            )


def _was_cut(step: Step, reply: Reply) -> bool:
    params = step.prompt.params if step.prompt else {}
    limit = params.get("max_tokens") or params.get("max_completion_tokens")
    on_purpose = isinstance(limit, int) and limit < _SHORTEST_ANSWER_TOKENS and not params.get("tools")
    return reply.finish_reason == "content_filter" or (reply.finish_reason == "length" and not on_purpose)


def _flaw(case: Case, step: Step, reply: Reply) -> tuple[str, str, str] | None:
    """What is wrong, the evidence and the remedy."""
    message = reply.message
    for call in message.tool_calls:
        if isinstance(call.arguments, str) and not call.hosted:
            return (
                say("The arguments for {tool} are not valid JSON.", tool=call.name),
                call.arguments,
                say(_ASK_AGAIN),
            )
    if message.tool_calls or message.media:
        return None
    if not message.text.strip():
        # Other tools' traces often leave content out, and a function may return what is not text.
        is_known = step.attrs.get("protocol", "function") != "function" and case.saw_everything
        return (
            (say("The reply is empty."), "", say(_ASK_AGAIN)) if is_known and not message.reasoning else None
        )
    if _wants_json(step) and isinstance(loads_or_text(message.text), str):
        return (
            say("The request asked for JSON, and the reply is not valid JSON."),
            message.text,
            say(_ASK_AGAIN),
        )
    return _tool_talk(message.text, step.prompt.tools) if step.prompt and step.prompt.tools else None


def _tool_talk(text: str, tools: Sequence[ToolSchema]) -> tuple[str, str, str] | None:
    """The syntax of tool use, in words that go to the user."""
    prose, opening = _QUOTED_CODE.sub("", text), _OPENS_WITH_CALL.match(text[:2000])
    if _RESULT_AS_TEXT.is_in(prose):
        summary = say("The model wrote a tool's result itself, in place of calling the tool.")
    elif _CALL_AS_TEXT.is_in(prose) or (opening and any(tool.name in opening.groups() for tool in tools)):
        summary = say("The model wrote a tool call as text, so it was not run as one.")
    else:
        return None
    remedy = say(
        "Check that the server's chat template and tool parser fit this model, and require a call "
        'with tool_choice="required".'
    )
    return summary, text, remedy


def _wants_json(step: Step) -> bool:
    wanted = step.prompt.params.get("response_format") if step.prompt else None
    return isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema")

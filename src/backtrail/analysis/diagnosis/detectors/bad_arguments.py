"""Calls that cannot be carried out as written: an unknown tool, or arguments of the wrong form."""

import re
from collections.abc import Iterator
from typing import Any

from backtrail.analysis.diagnosis.actions import spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.wording import Phrase
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt
from backtrail.model.messages import ToolCall, ToolSchema
from backtrail.model.run import Step

_REJECTS_FORM = Phrase(
    r"validation ?error|missing \d* ?required|unexpected keyword|field required|format.?error|malformed",
    r"invalid (syntax|argument|parameter|expression|format|literal|json)|(cannot|could not|failed to) parse",
    "格式(错误|錯誤|不正确|不正確|有误|有誤)|(参数|參數)(错误|錯誤|无效|無效)|(无法|無法)解析",
)
_REJECTS_NAME = Phrase(
    r"unknown tool|no such tool|not a valid tool|tool \S{0,60} ?(not found|does not exist)|未知的?工具"
)
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_FORM_REMEDY = (
    "Give the format and an example in the parameter's description, or turn on strict tool calling."
)


def detect(case: Case) -> Iterator[Finding]:
    if not case.has_content:
        return
    reported: set[int | None] = set()
    offers: dict[str | None, dict[str, ToolSchema]] = {}
    for step in case.chat_steps:
        if step.reply and step.prompt and step.prompt.tools and step.reply.finish_reason != "length":
            if step.prompt.schema_hash not in offers:
                offers[step.prompt.schema_hash] = {tool.name: tool for tool in step.prompt.tools}
            for call in step.reply.message.tool_calls:
                if finding := _against_schema(case, step, call, offers[step.prompt.schema_hash]):
                    reported.add(step.number)
                    yield finding
    for number, failure in case.failures.items():
        step = case.run.steps[number - 1]
        if step.requested_by and step.requested_by not in reported:
            yield from _rejected(case, step, failure)


def _against_schema(case: Case, step: Step, call: ToolCall, tools: dict[str, ToolSchema]) -> Finding | None:
    if call.hosted:
        return None
    if call.name not in tools:
        # A provider's own tools have no schema, and their calls go by other names than they do.
        if any(tool.parameters is None and not tool.description for tool in tools.values()) and (
            not re.fullmatch(r"openai\.chat|native|function", step.attrs.get("protocol", "function"))
        ):
            return None
        evidence = say(
            "{call}; offered: {tools}", call=spelled(call.name, call.arguments), tools=", ".join(tools)
        )
        return _unknown_tool(case, step, call.name, evidence)
    if isinstance(call.arguments, dict) and (
        breach := _breach(call.arguments, tools[call.name].parameters, "")
    ):
        summary = say("The arguments for {tool} break its schema: {breach}.", tool=call.name, breach=breach)
        evidence = spelled(call.name, call.arguments)
        return case.finding("bad_arguments", "medium", step, summary, evidence, say(_FORM_REMEDY))
    return None


def _rejected(case: Case, step: Step, failure: str) -> Iterator[Finding]:
    evidence = f"{spelled(step.name, step.input)} → {excerpt(failure, 130)}"
    if _REJECTS_NAME.is_in(failure):
        yield _unknown_tool(case, case.asker_of(step), step.name, evidence)
    elif step.input and isinstance(step.input, dict) and _REJECTS_FORM.is_in(failure):
        summary = say("{tool} rejected the model's arguments as a format error.", tool=step.name)
        yield case.finding(
            "bad_arguments", "medium", case.asker_of(step), summary, evidence, say(_FORM_REMEDY)
        )


def _unknown_tool(case: Case, asker: Step, name: str, evidence: str) -> Finding:
    summary = say("The model asked for {tool}, which is not one of its tools.", tool=name)
    remedy = say(
        "Remove the name from the prompt or add the tool, and answer such a call with the valid names."
    )
    return case.finding("unknown_tool", "medium", asker, summary, evidence, remedy)


def _breach(value: Any, schema: Any, path: str) -> str | None:
    """The first breach of `type`, `enum`, `required` or `additionalProperties`.

    A full validator takes longer to import than a diagnosis may take, and can follow `$ref` to the network.
    """
    if not isinstance(schema, dict) or (value is None and schema.get("nullable")):
        return None
    named = schema.get("type") or []
    names = [str(name).lower() for name in (named if isinstance(named, list) else [named])]
    allowed = [kind for name in names for kind in _TYPES.get(name, ())]
    is_whole = isinstance(value, float) and value.is_integer() and int in allowed
    if allowed and type(value) not in allowed and not is_whole:
        return say("{name} must be {type}", name=path or say("the arguments"), type=say(" or ").join(names))
    if isinstance(choices := schema.get("enum"), list) and value not in choices:
        return say("{name} must be one of {choices}", name=path, choices=excerpt(choices, 80))
    if isinstance(value, list):
        return next(filter(None, (_breach(item, schema.get("items"), f"{path}[]") for item in value)), None)
    return _breach_of_fields(value, schema, f"{path}." if path else "") if isinstance(value, dict) else None


def _breach_of_fields(value: dict[str, Any], schema: dict[str, Any], prefix: str) -> str | None:
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    required = schema["required"] if isinstance(schema.get("required"), list) else ()
    if missing := [str(key) for key in required if str(key) not in value]:
        return say("{name} is missing", name=prefix + missing[0])
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    if is_closed and (extra := [key for key in value if key not in properties]):
        return say("{name} is not a parameter", name=prefix + extra[0])
    return next(
        filter(None, (_breach(item, properties.get(key), prefix + key) for key, item in value.items())), None
    )

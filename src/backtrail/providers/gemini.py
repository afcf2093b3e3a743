"""Gemini's `generateContent`, direct or on Vertex AI. Its fields may be spelled `likeThis` or `like_this`."""

import base64
import re
from collections import defaultdict
from functools import lru_cache
from itertools import groupby
from typing import Any

from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolCall, ToolSchema, Usage
from backtrail.providers.parts import (
    finish_reason_of,
    fresh_id,
    media_of,
    merged,
    read_role,
    split_results,
    sum_known,
    unread,
)
from backtrail.providers.protocol import Json, Protocol, error_in

MODEL_IN_PATH = r"(?<=/models/)[^/:]+(?=:)"

_FILTERED = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY", "MODEL_ARMOR")
_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length"} | dict.fromkeys(_FILTERED, "content_filter")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_PARAMS = {"temperature": "temperature", "seed": "seed", "maxOutputTokens": "max_tokens", "topP": "top_p"}
# A function's response must be an object, so SDKs put a plain result under one of these keys.
_RESULT_KEYS = ("result", "output", "return_value", "content", "error")
# Gemini 3 refuses a call that is sent back with no signature, and takes this for one that it did not make.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
_URL_SAFE = str.maketrans("-_", "+/")


class Gemini(Protocol):
    name = "gemini"
    message_fields = ("systemInstruction", "system_instruction", "contents")
    model_in_path = MODEL_IN_PATH
    editable = ("system", "model", "temperature", "seed")

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return read_content(item) if field == "contents" else [merged("system", _read_parts(item))]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        tools = _camel(item)
        functions = map(_camel, tools.pop("functionDeclarations", None) or ())
        return [
            ToolSchema(
                f["name"], f.get("description") or "", f.get("parametersJsonSchema") or f.get("parameters")
            )
            for f in functions
        ] + [ToolSchema(name) for name in tools]

    def parse_reply(self, body: Json) -> Reply:
        candidate = (body.get("candidates") or [{}])[0]
        parts = [part for part in _read_parts(candidate.get("content") or {}) if part.role != "tool"]
        message = merged("assistant", parts, separator="")
        reason = candidate.get("finishReason")
        reason = reason and _FINISH_REASONS.get(reason, reason)
        if (body.get("promptFeedback") or {}).get("blockReason"):
            reason = "content_filter"
        return Reply(
            message=message,
            model=body.get("modelVersion"),
            finish_reason=finish_reason_of(Reply(message)) if reason == "stop" else reason,
            usage=self.read_usage(body),
            id=body.get("responseId"),
            error=error_in(body),
        )

    def read_usage(self, body: Json) -> Usage:
        return read_usage(body.get("usageMetadata") or {})

    def read_params(self, params: Json) -> Json:
        given = _camel(params)
        config = _camel(given.get("generationConfig") or {})
        known = {ours: config[theirs] for theirs, ours in _PARAMS.items() if theirs in config}
        calling = _camel(_camel(given.get("toolConfig") or {}).get("functionCallingConfig") or {})
        if calling.get("mode") == "ANY" and len(names := calling.get("allowedFunctionNames") or []) == 1:
            known["tool_choice"] = {"name": names[0]}
        return params | known

    def join(self, events: list[Json]) -> Json:
        body: Json = {}
        candidates: dict[int, Json] = defaultdict(dict)
        parts: dict[int, list[Json]] = defaultdict(list)
        for event in events:
            body |= event
            for candidate in event.get("candidates") or ():
                candidates[index := candidate.get("index") or 0].update(candidate)
                parts[index] += (candidate.get("content") or {}).get("parts") or ()
        for index, candidate in candidates.items():
            candidate["content"] = {"role": "model", "parts": (joined := _run_on(parts[index]))}
            if len(joined) > 1:
                candidate |= unread(parts[index])
        return body | {"candidates": [candidates[index] for index in sorted(candidates)]}

    def edited(self, request: Json, edits: Json) -> Json:
        request = _camel(request)
        if "system" in edits:
            request["systemInstruction"] = {"parts": [{"text": edits.pop("system")}]}
        if "model" in edits:
            request["model"] = edits.pop("model")
        return request | {"generationConfig": (request.get("generationConfig") or {}) | edits}

    def write_reply(self, reply: Reply) -> Json:
        said = reply.message
        parts: list[Json] = [{"text": said.text}] if said.text or not said.tool_calls else []
        parts += [_write_call(call) for call in said.tool_calls if not call.hosted]
        reason = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(finish_reason_of(reply), "STOP")
        sent, received = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        usage = {
            "promptTokenCount": sent,
            "candidatesTokenCount": received,
            "totalTokenCount": sent + received,
        }
        return {
            "candidates": [
                {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": reason}
            ],
            "usageMetadata": usage,
            "modelVersion": reply.model or "",
            "responseId": fresh_id(""),
        }

    def write_error(self, status: int, message: str) -> Json:
        return write_error(status, message)


def read_content(content: Json) -> list[Message]:
    """One of Gemini's contents, which may hold the results of several tools."""
    role, parts = read_role(content.get("role")), _read_parts(content)
    return [merged(role, parts, separator="")] if role == "assistant" else split_results("user", parts)


def read_usage(usage: Json) -> Usage:
    thoughts = usage.get("thoughtsTokenCount")
    return Usage(
        input_tokens=sum_known(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")),
        output_tokens=sum_known(usage.get("candidatesTokenCount"), thoughts),
        cache_read_tokens=usage.get("cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


def write_error(status: int, message: str) -> Json:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "UNKNOWN")}}


def _write_call(call: ToolCall) -> Json:
    asked = {"name": call.name, "args": call.arguments or {}, "id": call.id or fresh_id("call_")}
    return {"functionCall": asked, "thoughtSignature": _UNSIGNED}


def _read_parts(content: Json) -> list[Message]:
    parts = content.get("parts") or []
    return [_read_part(_camel(part)) for part in (parts if isinstance(parts, list) else [parts])]


def _read_part(part: Json) -> Message:
    """A part of a message. Only a tool's result has a role of its own."""
    match part:
        case {"text": str(text)}:
            return Message("user", reasoning=text) if part.get("thought") else Message("user", text)
        case {"functionCall": dict(call)}:
            return Message(
                "user", tool_calls=[ToolCall(call["name"], call.get("args") or {}, call.get("id"))]
            )
        case {"functionResponse": dict(result)}:
            return _read_result(result)
        case {"executableCode": dict(code)}:
            return Message("user", tool_calls=[ToolCall("code_execution", code, code.get("id"), hosted=True)])
        case {"toolCall": dict(call)}:
            name = str(_camel(call).get("toolType", "tool")).lower()
            return Message("user", tool_calls=[ToolCall(name, call.get("args"), call.get("id"), hosted=True)])
        case {"inlineData": dict(blob)}:
            mime_type, data = _camel(blob).get("mimeType", ""), blob["data"].translate(_URL_SAFE)
            return Message("user", media=[media_of(mime_type, f"data:{mime_type};base64,{data}")])
        case {"fileData": dict(file)}:
            file = _camel(file)
            return Message("user", media=[media_of(file.get("mimeType", ""), file["fileUri"])])
    return Message("user")


def _read_result(result: Json) -> Message:
    response = result.get("response") or {}
    wrapped = len(response) == 1 and next(iter(response)) in _RESULT_KEYS
    return Message(
        "tool",
        as_text(next(iter(response.values())) if wrapped else response),
        tool_call_id=result.get("id"),
        name=result.get("name"),
        media=merged("tool", _read_parts(result)).media,
        is_error=wrapped and "error" in response,
    )


def _run_on(parts: list[Json]) -> list[Json]:
    """A stream's parts, with each stretch of text or of thought as one."""
    joined: list[Json] = []
    for thought, stretch in groupby(
        parts, lambda part: bool(part.get("thought")) if "text" in part else None
    ):
        if thought is None:
            joined += stretch
        else:
            joined.append({"text": "".join(part["text"] for part in stretch), "thought": thought})
    return joined


def _camel(fields: Json) -> Json:
    return {_camel_name(name): value for name, value in fields.items()}


@lru_cache(maxsize=256)
def _camel_name(name: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), name)

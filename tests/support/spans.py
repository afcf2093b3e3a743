"""OTLP written by hand, apart from Backtrail's own encoder."""

import base64
import copy
import json

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

TRACE = "5b8efff798038103d269b633813fc60c"
EPOCH_S = 1_760_000_000


def value(data):
    match data:
        case bool():
            return {"boolValue": data}
        case int():
            return {"intValue": str(data)}
        case float():
            return {"doubleValue": data}
        case list():
            return {"arrayValue": {"values": [value(item) for item in data]}}
        case dict():
            return {"kvlistValue": {"values": pairs(data)}}
    return {"stringValue": data}


def pairs(attributes):
    return [{"key": key, "value": value(data)} for key, data in attributes.items()]


def nanoseconds(seconds):
    return str(EPOCH_S * 10**9 + round(seconds * 1e9))


def span(number, parent=None, attributes=None, *, name="span", at=None, trace=TRACE, **fields):
    """`at` is its start and its end, in seconds."""
    start, end = at or (number, number + 0.5)
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": nanoseconds(start),
        "endTimeUnixNano": nanoseconds(end),
        "attributes": pairs(attributes or {}),
    } | fields


def traces(*spans, scope="test"):
    part = {"scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}
    return {"resourceSpans": [{"resource": {"attributes": pairs({"service.name": "shop"})}} | part]}


def log(name, number, at, body=None, attributes=None):
    record = {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "eventName": name,
        "timeUnixNano": nanoseconds(at),
    }
    return record | {"attributes": pairs(attributes or {})} | ({"body": value(body)} if body else {})


def logs(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(records)}]}]}


def protobuf(request):
    def rewrite_ids(node):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            if key in ("traceId", "spanId", "parentSpanId"):
                node[key] = base64.b64encode(bytes.fromhex(item)).decode()
            elif isinstance(item, dict | list):
                rewrite_ids(item)
        return node

    message = ExportLogsServiceRequest() if "resourceLogs" in request else ExportTraceServiceRequest()
    return ParseDict(rewrite_ids(copy.deepcopy(request)), message).SerializeToString()


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def chat(sent, reply, tokens=(10, 2)):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": json.dumps(sent),
        "gen_ai.output.messages": json.dumps([reply]),
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
    }


def weather_run(question="北京天气如何？", trace=TRACE):
    """A root, a model call, the tool that it asked for, and a last model call."""
    asked = text("user", question)
    call = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "北京"}}
    calling = {"role": "assistant", "parts": [call]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "晴"}]}
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "weather",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.call.arguments": '{"city": "北京"}',
        "gen_ai.tool.call.result": "晴",
    }
    root = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "forecaster"}
    return [
        span(1, None, root | {"gen_ai.usage.input_tokens": 30}, at=(1, 9), trace=trace),
        span(2, 1, chat([asked], calling), trace=trace),
        span(3, 1, tool, trace=trace),
        span(4, 1, chat([asked, calling, result], text("assistant", "今天是晴天。"), (20, 3)), trace=trace),
    ]

"""A `Say` as each provider sends it. Written apart from `backtrail.providers`, which it checks."""

import json
import zlib

from tests.support.model_server import Response, openai_chat


def by_path(say, request):
    """Answer in whichever protocol the request speaks."""
    path = request.path.partition("?")[0]
    if path.endswith("/responses"):
        return openai_responses(say, request)
    if path.endswith("/messages"):
        return anthropic_messages(say, request)
    if path.endswith("enerateContent"):
        return gemini(say, request)
    return openai_chat(say, request)


def events(*payloads):
    return [f"event: {p['type']}\ndata: {json.dumps(p)}\n\n".encode() for p in payloads]


def pieces(text, size=4):
    return [text[start : start + size] for start in range(0, len(text), size)]


def turn_id(request):
    """Equal for equal requests, so that a program's output does not depend on what ran before it."""
    return f"{zlib.crc32(json.dumps(request.body, sort_keys=True).encode()):08x}"


def openai_responses(say, request):
    turn, output = turn_id(request), []
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": content})
    for n, (name, arguments) in enumerate(say.calls):
        call = {"id": f"fc_{turn}_{n}", "call_id": f"call_{turn}_{n}", "arguments": json.dumps(arguments)}
        output.append({"type": "function_call", "name": name, **call})
    body = {
        "id": f"resp_{turn}",
        "object": "response",
        "created_at": 1,
        "model": request.body["model"],
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": say.usage[0],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": say.usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(say.usage),
        },
    }
    if not request.body.get("stream"):
        return Response(body)
    stream = [("created", {"response": body | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            stream.append(("output_item.added", at | {"item": item | {"content": []}}))
            stream.append(("content_part.added", at | {"part": part | {"text": ""}}))
            stream += [("output_text.delta", at | {"delta": p, "logprobs": []}) for p in pieces(say.text)]
            stream.append(("output_text.done", at | {"text": say.text, "logprobs": []}))
            stream.append(("content_part.done", at | {"part": part}))
        else:
            stream.append(("output_item.added", at | {"item": item | {"arguments": ""}}))
            stream += [
                ("function_call_arguments.delta", at | {"delta": p}) for p in pieces(item["arguments"])
            ]
        stream.append(("output_item.done", at | {"item": item}))
    stream.append(("completed", {"response": body}))
    numbered = enumerate(stream)
    return Response(
        events(*({"type": f"response.{kind}", "sequence_number": n, **e} for n, (kind, e) in numbered))
    )


def anthropic_messages(say, request):
    turn = turn_id(request)
    content = [{"type": "text", "text": say.text}] if say.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{turn}_{n}", "name": name, "input": arguments}
        for n, (name, arguments) in enumerate(say.calls)
    ]
    head = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": request.body["model"]}
    ending = {"stop_reason": "tool_use" if say.calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": say.usage[0], "output_tokens": say.usage[1]}
    if not request.body.get("stream"):
        return Response(head | ending | {"content": content, "usage": usage})
    stream = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}
    ]
    for index, block in enumerate(content):
        if block["type"] == "text":
            opened = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
        else:
            opened = block | {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))
            ]
        stream.append({"type": "content_block_start", "index": index, "content_block": opened})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    stream.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": say.usage[1]}})
    return Response(events(*stream, {"type": "message_stop"}))


def gemini(say, request):
    """As the Gemini API does, it gives its calls no ids."""
    model = request.path.rpartition("/")[2].partition(":")[0]
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
    usage = {
        "promptTokenCount": say.usage[0],
        "candidatesTokenCount": say.usage[1],
        "totalTokenCount": sum(say.usage),
    }

    def chunk(parts, last):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        return {
            "candidates": [candidate | ({"finishReason": "STOP"} if last else {})],
            "usageMetadata": usage if last else {"promptTokenCount": say.usage[0]},
            "modelVersion": model,
            "responseId": turn_id(request),
        }

    if "streamGenerateContent" not in request.path:
        return Response(chunk([{"text": say.text}] * bool(say.text) + calls, last=True))
    groups = [[{"text": piece}] for piece in pieces(say.text or "")] + [calls] * bool(calls)
    chunks = [chunk(parts, last=parts is groups[-1]) for parts in groups]
    return Response([f"data: {json.dumps(payload)}\r\n\r\n".encode() for payload in chunks])

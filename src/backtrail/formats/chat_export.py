"""A run's conversation in OpenAI's chat form."""

from typing import Any

from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text, dumps
from backtrail.model.messages import Media, Message, ToolSchema
from backtrail.model.run import Run


def write(run: Run) -> bytes:
    if not run.transcript:
        raise BacktrailError(f"Run {run.id} has no messages. Export it with --format jsonl or otlp.")
    document: dict[str, Any] = {"messages": [_message(line.message) for line in run.transcript]}
    if model := model_of(run):
        document["model"] = model
    if tools := tools_of(run):
        document["tools"] = tools
    return dumps(document) + b"\n"


def model_of(run: Run) -> Any:
    return next((step.prompt.params.get("model") for step in run.llm_steps if step.prompt), None)


def tools_of(run: Run) -> list[dict[str, Any]]:
    """Every tool that the run offered, as OpenAI defines one."""
    offered = {tool.name: tool for step in run.llm_steps if step.prompt for tool in step.prompt.tools}
    return [{"type": "function", "function": definition(tool)} for tool in offered.values()]


def definition(tool: ToolSchema) -> dict[str, Any]:
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {key: value for key, value in fields.items() if value}


def _message(message: Message) -> dict[str, Any]:
    content: Any = message.text or (None if message.tool_calls else "")
    if message.media:
        content = [{"type": "text", "text": message.text}] * bool(message.text) + [*map(_part, message.media)]
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments)},
        }
        for call in message.tool_calls
    ]
    optional = {
        "name": message.name,
        "reasoning_content": message.reasoning,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
        "is_error": message.is_error,
    }
    return {"role": message.role, "content": content} | {
        key: value for key, value in optional.items() if value
    }


def _part(media: Media) -> dict[str, Any]:
    if media.kind == "image":
        return {"type": "image_url", "image_url": {"url": media.url}}
    header, _, data = media.url.partition(";base64,")
    if header.startswith("data:audio/"):
        return {"type": "input_audio", "input_audio": {"data": data, "format": header.partition("/")[2]}}
    return {"type": "file", "file": {"file_data" if data else "file_id": media.url}}

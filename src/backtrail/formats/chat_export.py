"""A run's conversation in OpenAI's chat form."""

from typing import Any

from backtrail.errors import BacktrailError
from backtrail.formats.builder import Json, filled
from backtrail.jsontext import as_text, dumps
from backtrail.model.messages import Media, Message, ToolSchema
from backtrail.model.run import Run


def write(run: Run) -> bytes:
    if not run.transcript:
        raise BacktrailError(f"Run {run.id} has no messages. Export it with --format jsonl or otlp.")
    messages = [_message(line.message) for line in run.transcript]
    return dumps(filled(messages=messages, model=model_of(run), tools=tools_of(run))) + b"\n"


def model_of(run: Run) -> Any:
    return next((step.prompt.params.get("model") for step in run.llm_steps if step.prompt), None)


def tools_of(run: Run) -> list[Json]:
    """Every tool that the run offered, as OpenAI defines one."""
    offered = {tool.name: tool for step in run.llm_steps if step.prompt for tool in step.prompt.tools}
    return [{"type": "function", "function": definition(tool)} for tool in offered.values()]


def definition(tool: ToolSchema) -> Json:
    return filled(name=tool.name, description=tool.description, parameters=tool.parameters)


def _message(message: Message) -> Json:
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
    return {"role": message.role, "content": content} | filled(
        name=message.name,
        reasoning_content=message.reasoning,
        tool_calls=calls,
        tool_call_id=message.tool_call_id,
        is_error=message.is_error,
    )


def _part(media: Media) -> Json:
    if media.kind == "image":
        return {"type": "image_url", "image_url": {"url": media.url}}
    header, _, data = media.url.partition(";base64,")
    if header.startswith("data:audio/"):
        return {"type": "input_audio", "input_audio": {"data": data, "format": header.partition("/")[2]}}
    return {"type": "file", "file": {"file_data" if data else "file_id": media.url}}

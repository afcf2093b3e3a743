"""A model that is a Python function under `@backtrail.llm`: its arguments and result, read as a chat."""

from typing import Any

from backtrail import values
from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.providers.openai_chat import read_completion, read_message, read_tool
from backtrail.providers.protocol import Json, Protocol


class Function(Protocol):
    name = "function"
    message_fields = ("system", "messages", "history", "prompt", "input", "question", "query", "text")

    def read_messages(self, field: str, item: Any) -> list[Message]:
        item = values.plain(item)
        if isinstance(item, dict) and "role" in item:
            return [read_message(item)]
        return [Message("system" if field == "system" else "user", as_text(item))]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [read_tool(item)]

    def parse_reply(self, body: Json) -> Reply:
        return read_completion(body)

    def read_result(self, result: Any) -> Reply:
        """A whole completion, one message, a stream of text, or any other value as text."""
        match result:
            case {"choices": list()}:
                return self.read_reply(result)
            case {"content": _} | {"tool_calls": list()}:
                return self.read_reply({"choices": [{"message": result}], **result})
            case list() if all(isinstance(item, str) for item in result):
                return Reply(Message("assistant", "".join(result)))
        return Reply(Message("assistant", "" if result is None else as_text(result)))

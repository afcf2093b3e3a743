"""Backtrail's own message form as a protocol: what importers write, and what previews keep."""

from typing import Any

import msgspec

from backtrail.model.messages import Message, Reply, ToolSchema
from backtrail.providers.protocol import Json, Protocol


class Native(Protocol):
    name = "native"

    def read_messages(self, field: str, item: Any) -> list[Message]:
        return [msgspec.convert(item, Message)]

    def read_tools(self, item: Any) -> list[ToolSchema]:
        return [msgspec.convert(item, ToolSchema)]

    def parse_reply(self, body: Json) -> Reply:
        return msgspec.convert(body, Reply)

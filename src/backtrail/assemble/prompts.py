"""Reads model requests. Each piece is parsed once, however many requests resend it."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, Generic, TypeVar

from xxhash import xxh3_64_hexdigest

from backtrail import values
from backtrail.jsontext import as_text, canonical
from backtrail.model.messages import History, Message, Prompt, ToolSchema
from backtrail.model.pieces import Tables, is_reference
from backtrail.providers.protocol import MALFORMED, Protocol

T = TypeVar("T")


class _Pool(Generic[T]):
    """Everything that one table's pieces parse to, end to end."""

    def __init__(self, pieces: list[Any], read: Callable[[Any], list[T]]) -> None:
        parsed = [[] if piece is None else read(piece) for piece in pieces]
        self.items = [item for items in parsed for item in items]
        self._offsets = list(accumulate(map(len, parsed), initial=0))

    def window(self, start: int, stop: int) -> range:
        last = len(self._offsets) - 1
        return range(self._offsets[min(start, last)], self._offsets[min(stop, last)])


class _MessagePool(_Pool[Message]):
    def __init__(self, pieces: list[Any], read: Callable[[Any], list[Message]]) -> None:
        super().__init__(pieces, read)
        self.sizes = list(accumulate((message.size for message in self.items), initial=0))
        self.system = [index for index, message in enumerate(self.items) if message.role == "system"]
        self.seen = 0
        """Pieces are numbered in order of first appearance, so all before this one were sent already."""


class PromptReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._message_pools: dict[str, _MessagePool] = {}
        self._schemas: dict[bytes, tuple[list[ToolSchema], int, str | None]] = {}

    def read(self, request: dict[str, Any], protocol: Protocol) -> Prompt:
        """The prompt, with every message that no earlier request held in `new_messages`."""
        prompt = Prompt(History())
        windows, system = [], []
        for field in protocol.message_fields:
            if (value := request.get(field)) is None:
                continue
            pool, ranges = self._message_pool(value, field, protocol)
            for start, stop in ranges:
                window = pool.window(start, stop)
                windows.append((pool.items, window))
                prompt.size += pool.sizes[window.stop] - pool.sizes[window.start]
                prompt.new_messages += pool.items[max(window.start, pool.seen) : window.stop]
                pool.seen = max(pool.seen, window.stop)
                first, last = bisect_left(pool.system, window.start), bisect_left(pool.system, window.stop)
                system += [pool.items[index].text for index in pool.system[first:last]]
        prompt.messages = History(windows)
        prompt.prompt_hash = text_hash("\n".join(system).encode()) if system else None
        prompt.tools, schema_size, prompt.schema_hash = self._tools(
            request.get(protocol.tools_field), protocol
        )
        prompt.size += schema_size
        read = (*protocol.message_fields, protocol.tools_field)
        prompt.params = {
            key: values.plain(self._tables.resolve(value))
            for key, value in request.items()
            if key not in read
        }
        with suppress(*MALFORMED):
            prompt.params = protocol.read_params(prompt.params)
        return prompt

    def _message_pool(
        self, value: Any, field: str, protocol: Protocol
    ) -> tuple[_MessagePool, list[list[int]]]:
        if is_reference(value):
            key, pieces, ranges = value["table"], self._tables.pieces[value["table"]], value["ranges"]
        else:
            pieces = value if isinstance(value, list) else [value]
            key, ranges = f"{field}={as_text(value)}", [[0, len(pieces)]]
        if key not in self._message_pools:
            self._message_pools[key] = _MessagePool(pieces, partial(_read_messages, protocol, field))
        return self._message_pools[key], ranges

    def _tools(self, value: Any, protocol: Protocol) -> tuple[list[ToolSchema], int, str | None]:
        if (key := canonical(value)) not in self._schemas:
            try:
                given = self._tables.resolve(value) or []
                items = given if isinstance(given, list) else [given]
                tools = [tool for item in items for tool in protocol.read_tools(item)]
            except MALFORMED:
                tools = []
            text = canonical(tools)
            self._schemas[key] = (tools, len(text.decode()), text_hash(text)) if tools else ([], 0, None)
        return self._schemas[key]


def _read_messages(protocol: Protocol, field: str, piece: Any) -> list[Message]:
    try:
        return protocol.read_messages(field, piece)
    except MALFORMED:
        return [Message("user", as_text(piece))]


def text_hash(data: bytes) -> str:
    return xxh3_64_hexdigest(data)[:8]

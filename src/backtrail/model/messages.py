"""Conversations in one form, whichever protocol carried them."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Literal, overload

import msgspec

from backtrail.jsontext import as_text

Role = Literal["system", "user", "assistant", "tool"]


class ToolCall(msgspec.Struct, omit_defaults=True):
    """A call that the model asked for."""

    name: str
    arguments: Any = None
    """The parsed arguments, or the model's text if that is not JSON."""
    id: str | None = None
    hosted: bool = False
    """The provider runs this tool on its own servers, so the program never sees the call."""


class Media(msgspec.Struct, omit_defaults=True):
    kind: str
    """`image`, `audio`, `video` or `file`."""
    url: str
    """A `data:` URL, an address or a provider's file id. Backtrail never fetches it."""


class Message(msgspec.Struct, omit_defaults=True):
    role: Role
    text: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    """For a tool's result, the call that it answers. Each result is a message of its own."""
    name: str | None = None
    """The tool or the agent that speaks."""
    media: list[Media] = []
    is_error: bool = False
    source_index: int | None = None
    """The 0-based position in the transcript file that the message came from."""

    @property
    def size(self) -> int:
        """Characters of text, reasoning and calls."""
        calls = sum(len(call.name) + len(as_text(call.arguments)) for call in self.tool_calls)
        return len(self.text) + len(self.reasoning) + calls


class ToolSchema(msgspec.Struct, omit_defaults=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None


class Usage(msgspec.Struct, omit_defaults=True):
    """Tokens of one call. `None` means that the provider did not say."""

    input_tokens: int | None = None
    """All of the prompt, cached tokens included."""
    output_tokens: int | None = None
    """All of the reply, reasoning included."""
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Reply(msgspec.Struct, omit_defaults=True):
    message: Message
    model: str | None = None
    finish_reason: str | None = None
    """`stop`, `tool_calls`, `length` or `content_filter`; any other reason as the provider gave it."""
    usage: Usage = msgspec.field(default_factory=Usage)
    id: str | None = None
    error: str | None = None
    """A failure reported in the body, which can follow HTTP 200."""


class History(Sequence[Message]):
    """The messages of one request, as windows on lists that all of a run's requests share.

    Agents resend their history on every call, so a list per request would grow with the square.
    """

    __slots__ = ("windows",)

    def __init__(self, windows: Sequence[tuple[Sequence[Message], range]] = ()) -> None:
        self.windows = windows

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "History":
        return cls([(messages, range(len(messages)))])

    def __add__(self, other: "History") -> "History":
        return History([*self.windows, *other.windows])

    def __len__(self) -> int:
        return sum(len(window) for _, window in self.windows)

    def __iter__(self) -> Iterator[Message]:
        return chain.from_iterable(map(pool.__getitem__, window) for pool, window in self.windows)

    def __reversed__(self) -> Iterator[Message]:
        return (pool[index] for pool, window in reversed(self.windows) for index in reversed(window))

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = index + len(self) if index < 0 else index
        for pool, window in self.windows:
            if 0 <= position < len(window):
                return pool[window[position]]
            position -= len(window)
        raise IndexError(index)


class Prompt(msgspec.Struct):
    """What a model call sent."""

    messages: History
    tools: Sequence[ToolSchema] = ()
    params: dict[str, Any] = {}
    """Every other field of the request: model, temperature, seed, max_tokens, stream and so on."""
    new_messages: list[Message] = []
    """The messages that this request adds to the run: neither resent nor an echo of a reply."""
    size: int = 0
    """Characters of messages and schemas."""
    prompt_hash: str | None = None
    """Of the redacted system prompt."""
    schema_hash: str | None = None
    """Of the redacted tool schemas."""

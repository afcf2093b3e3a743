"""Model protocols: each turns one provider's JSON into Backtrail's messages and usage, and back."""

import importlib
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from backtrail.providers.protocol import Protocol

_CLASSES = {
    "openai.chat": "openai_chat:OpenAIChat",
    "openai.responses": "openai_responses:OpenAIResponses",
    "openai.embeddings": "embeddings:OpenAIEmbeddings",
    "anthropic.messages": "anthropic:AnthropicMessages",
    "gemini": "gemini:Gemini",
    "gemini.embeddings": "embeddings:GeminiEmbeddings",
    "function": "function:Function",
    "native": "native:Native",
}
_PATH_ENDINGS = {
    "openai.chat": r"/chat/completions",
    "openai.responses": r"/responses",
    "openai.embeddings": r"/embeddings",
    "anthropic.messages": r"/v1/messages|/publishers/anthropic/models/(?!count-tokens)[^/]+:\w*[rR]awPredict",
    "gemini": r":generateContent|:streamGenerateContent",
    "gemini.embeddings": r":embedContent|:batchEmbedContents",
}


class _Protocols(Mapping[str, Protocol]):
    """Each protocol is imported when it is first used: most programs, and most runs, speak one."""

    def __getitem__(self, name: str) -> Protocol:
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASSES)

    def __len__(self) -> int:
        return len(_CLASSES)


PROTOCOLS: Mapping[str, Protocol] = _Protocols()


@lru_cache(maxsize=256)
def protocol_for(method: str, path: str) -> Protocol | None:
    """The protocol that an HTTP request speaks, or `None` if it is no model call."""
    if method != "POST":
        return None
    names = (name for name, ending in _PATH_ENDINGS.items() if re.search(f"(?:{ending})/?$", path))
    return next(map(_load, names), None)


@cache
def _load(name: str) -> Protocol:
    module, _, cls = _CLASSES[name].partition(":")
    protocol: Protocol = getattr(importlib.import_module(f"{__name__}.{module}"), cls)()
    return protocol

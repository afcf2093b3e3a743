"""Model protocols: each turns one provider's JSON into Backtrail's messages and usage, and back."""

import importlib
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from backtrail.providers.protocol import Protocol

_ON_BEDROCK = r"/model/[^/]*[.:].*/"
# Each protocol's class, and how the paths of its requests end. The first that fits is taken.
_KNOWN = {
    "openai.chat": ("openai_chat:OpenAIChat", r"/chat/completions|/text/chatcompletion_v2"),
    "openai.responses": ("openai_responses:OpenAIResponses", r"/responses"),
    "openai.embeddings": ("embeddings:OpenAIEmbeddings", r"(?<!/api)/embeddings"),
    "anthropic.messages": (
        "anthropic:AnthropicMessages",
        r"/v1/messages|/publishers/anthropic/models/(?!count-tokens)[^/]+:\w*[rR]awPredict",
    ),
    "anthropic.bedrock": (
        "bedrock:InvokedAnthropic",
        r"/model/.*anthropic\..*/invoke(-with-response-stream)?",
    ),
    "bedrock.converse": ("bedrock:Converse", rf"{_ON_BEDROCK}converse(-stream)?"),
    "gemini": ("gemini:Gemini", r":generateContent|:streamGenerateContent"),
    "gemini.embeddings": ("embeddings:GeminiEmbeddings", r":embedContent|:batchEmbedContents"),
    "gemini.interactions": ("gemini_interactions:GeminiInteractions", r"/interactions"),
    "dashscope": ("dashscope:DashScope", r"/services/aigc/(text|multimodal)-generation/generation"),
    "ollama.chat": ("ollama:OllamaChat", r"/api/chat"),
    "unread": (
        "unread:Unread",
        rf"{_ON_BEDROCK}invoke(-with-response-stream)?"
        r"|/publishers/\w[^/]*/models/(?!count-tokens)[^/]+:(predict|rawPredict|streamRawPredict)"
        r"|/completions|/responses/compact|/images/generations|/rerank"
        r"|/api/(generate|embed|embeddings)|/embeddings/(multimodal|text-embedding/text-embedding)",
    ),
    "function": ("function:Function", None),
    "native": ("native:Native", None),
}


class _Protocols(Mapping[str, Protocol]):
    """Each protocol is imported when it is first used: most programs, and most runs, speak one."""

    def __getitem__(self, name: str) -> Protocol:
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_KNOWN)

    def __len__(self) -> int:
        return len(_KNOWN)


PROTOCOLS: Mapping[str, Protocol] = _Protocols()


@lru_cache(maxsize=256)
def protocol_for(method: str, path: str) -> Protocol | None:
    """The protocol that an HTTP request speaks, or `None` if it is no model call."""
    if method != "POST":
        return None
    names = (name for name, (_, end) in _KNOWN.items() if end and re.search(f"(?:{end})/?$", path))
    return next(map(_load, names), None)


@cache
def _load(name: str) -> Protocol:
    module, _, cls = _KNOWN[name][0].partition(":")
    protocol: Protocol = getattr(importlib.import_module(f"{__name__}.{module}"), cls)()
    return protocol

"""Model protocols: each turns one provider's JSON into Backtrail's messages and usage."""

from backtrail.providers.function import Function
from backtrail.providers.native import Native
from backtrail.providers.openai_chat import OpenAIChat
from backtrail.providers.protocol import Protocol

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol for protocol in (OpenAIChat(), Function(), Native())
}


def protocol_for(method: str, path: str) -> Protocol | None:
    """The protocol that an HTTP request speaks, or `None` if it is no model call."""
    if method != "POST":
        return None
    return next((protocol for protocol in PROTOCOLS.values() if protocol.handles(path)), None)

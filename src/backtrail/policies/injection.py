"""What each kind of fault does to one attempt."""

import copy
import dataclasses
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from backtrail.jsontext import as_text
from backtrail.model.messages import Message, Reply
from backtrail.model.wire import Frame, WireResponse
from backtrail.policies.fault_specs import SPOILERS
from backtrail.providers import PROTOCOLS
from backtrail.providers.protocol import Protocol
from backtrail.record.seam import Call, Directive

SLOW_S = 2.0
_MAX_TIMEOUT_WAIT_S = 3.0
"""An SDK's own timeout is ten minutes, which nobody wants to sit through."""
GARBAGE = "<html>\ufffd\ufffd"


class InjectedHTTPError(Exception):
    """A function's stand-in for an HTTP error, with the attributes that clients' errors have."""

    def __init__(self, message: str, status_code: int, headers: dict[str, str]) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = headers

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.status_code, self.headers)


def inject(call: Call, kind: str, seconds: float | None = None) -> Directive | None:
    """The directive that gives `call` this fault, or `None` if it cannot have it."""
    protocol = PROTOCOLS.get(call.attrs.get("protocol", ""))
    labels = {"injected": kind}
    if kind in ("slow", "timeout"):
        return _delay(call, kind, seconds)
    if kind in SPOILERS:
        if call.attrs.get("generator"):
            return None
        alter = partial(_spoil_response, protocol, kind) if protocol else partial(spoil, kind)
        return Directive(alter=alter, labels=labels)
    status = 503 if kind == "5xx" else int(kind)
    message = f"{call.name} answered HTTP {status} (injected)"
    headers = {} if seconds is None else {"retry-after": f"{seconds:g}"}
    if protocol:
        return Directive(
            instead=partial(protocol.render_error, status, message, headers.items()), labels=labels
        )
    return Directive(instead=partial(_raise, InjectedHTTPError(message, status, headers)), labels=labels)


def _delay(call: Call, kind: str, seconds: float | None) -> Directive:
    labels, limit_s = {"injected": kind}, call.attrs.get("timeout_s")
    if seconds is None:
        seconds = SLOW_S if kind == "slow" else min(limit_s or 0.0, _MAX_TIMEOUT_WAIT_S)
    if kind == "slow" and (limit_s is None or seconds < limit_s):
        return Directive(wait_s=seconds, labels=labels)
    error = TimeoutError(f"{call.name} timed out (injected)")
    return Directive(wait_s=min(seconds, limit_s or seconds), instead=partial(_raise, error), labels=labels)


def spoil(kind: str, value: Any) -> Any:
    """A damaged copy of a function's result. The function's own object is never changed."""
    if content_field := _content_field(value):
        # A framework's envelope has to stay whole for the damage to reach the model.
        return _with(value, content_field, _spoil_content(kind, getattr(value, content_field)))
    if kind == "malformed":
        text = (
            _first_half(value if isinstance(value, str) else repr(value) if _is_plain(value) else "")
            + GARBAGE
        )
        return text.encode() if isinstance(value, bytes) else text
    if type(value) in (str, bytes, list, tuple):
        return value[:0] if kind == "empty" else _first_half(value)
    if isinstance(value, dict):
        return {} if kind == "empty" else dict(_first_half(list(value.items())))
    if kind == "cut" and dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            if type(part := getattr(value, field.name)) in (str, bytes, list, tuple, dict):
                value = _with(value, field.name, spoil(kind, part))
        return value
    return None


def _spoil_content(kind: str, content: Any) -> Any:
    if isinstance(content, list) and any(map(_content_field, content)):
        return [spoil(kind, block) if _content_field(block) else block for block in content]
    return spoil(kind, content) if isinstance(content, str) else content[:0]


def _content_field(value: Any) -> str | None:
    return next(
        (name for name in ("content", "text") if isinstance(getattr(value, name, None), str | list)), None
    )


def _with(value: Any, name: str, part: Any) -> Any:
    changed = copy.copy(value)
    object.__setattr__(changed, name, part)
    return changed


def _is_plain(value: Any) -> bool:
    """Any other `repr` may hold an address, and a fault has to repeat."""
    return isinstance(value, bytes | int | float | list | tuple | dict)


def _spoil_response(protocol: Protocol, kind: str, response: WireResponse) -> WireResponse:
    if response.status >= 400:
        return response
    if not protocol.conversational:
        text = "{}" if kind == "empty" else _first_half(response.text)
        return replace(response, frames=[Frame(0.0, text)])
    reply = _spoil_reply(kind, protocol.read_reply(protocol.body_of(response)))
    return protocol.render(reply, streamed=response.streamed)


def _spoil_reply(kind: str, reply: Reply) -> Reply:
    """The envelope stays valid, as when a real model says nothing, runs out of tokens or garbles JSON."""
    message = reply.message
    if kind == "empty":
        return replace(reply, message=Message("assistant"), finish_reason="stop")
    calls = [replace(call, arguments=spoil(kind, as_text(call.arguments))) for call in message.tool_calls]
    message = replace(message, text=message.text and spoil(kind, message.text), tool_calls=calls)
    return replace(reply, message=message, finish_reason="length" if kind == "cut" else reply.finish_reason)


def _first_half(value: Any) -> Any:
    return value[: len(value) // 2]


def _raise(error: Exception) -> NoReturn:
    raise error

"""An OpenAI-style client or a plain function, as one way to ask for the next message."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from backtrail import values
from backtrail.api.steps import llm
from backtrail.errors import BacktrailError

Json = dict[str, Any]


def asker(client: Any, settings: Json) -> Callable[[list[Json]], Callable[[], Any]]:
    """Gives, for a list of messages, the call that gets the model's reply. `settings` go with each."""
    if create := getattr(getattr(getattr(client, "chat", None), "completions", None), "create", None):
        if "model" not in settings:
            raise BacktrailError('With a client, Agent needs a model: Agent(client, model="deepseek-chat").')
        return lambda messages: partial(create, messages=messages, **settings)
    if not callable(client):
        raise BacktrailError(
            "Agent needs a client that has chat.completions.create, or a function that takes the "
            f"messages and returns the reply, not a {type(client).__name__}."
        )
    parameters = inspect.signature(client).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    accepted = {name: value for name, value in settings.items() if takes_any or name in parameters}
    step = client if hasattr(client, "__backtrail_step__") else llm(client)
    if "messages" in parameters or len(parameters) == takes_any:
        return lambda messages: partial(step, messages=messages, **accepted)
    return lambda messages: partial(step, messages, **accepted)


def message_in(reply: Any) -> Json:
    """The assistant's message in a completion, or a message or text as one.

    Fields that Backtrail does not know are kept, since some providers want their reasoning sent back.
    """
    data = reply.model_dump() if hasattr(reply, "model_dump") else values.plain(values.encode(reply))
    match data:
        case str():
            message = {"content": data}
        case {"choices": [{"message": dict()}, *_]}:
            message = data["choices"][0]["message"]
        case {"content": _} | {"tool_calls": _}:
            message = data
        case _:
            raise ValueError(f"The model's reply is no completion, message or text: {str(data)[:200]}")
    fields = {key: value for key, value in message.items() if value and key != "usage"}
    return {"role": "assistant", "content": "", **fields}

"""Plants one known fault in a transcript. Each planter gives the new messages and the index at fault."""

import json
import re
from collections.abc import Callable
from copy import deepcopy
from random import Random
from typing import Any

Messages = list[dict[str, Any]]
Planted = tuple[Messages, int] | None

_ERRORS = (
    "Error: upstream service unavailable",
    '{"success": false, "message": "database is locked"}',
    '{"error": {"code": 500, "message": "internal"}}',
    "TimeoutError: no answer within 30 s",
    "请求失败：服务暂时不可用",
)


def _single_calls(messages: Messages) -> list[int]:
    """The messages that make one call, which is answered and followed by more of the agent's work."""
    return [
        index
        for index, message in enumerate(messages[:-2])
        if len(message.get("tool_calls") or ()) == 1
        and messages[index + 1]["role"] == "tool"
        and messages[index + 1]["content"]
        and not messages[index + 1]["content"].startswith("Error")
    ]


def garbled_id(messages: Messages, generator: Random) -> Planted:
    """One character of an id is changed. Half of the time the tool fails, and half it does not notice."""
    places = [
        (index, key, value)
        for index in _single_calls(messages)
        for key, value in json.loads(messages[index]["tool_calls"][0]["function"]["arguments"]).items()
        if key.endswith("id") and isinstance(value, str) and re.search(r"\d", value)
    ]
    if not places:
        return None
    index, key, value = generator.choice(places)
    at = generator.choice([position for position, character in enumerate(value) if character.isdigit()])
    garbled = value[:at] + generator.choice("0123456789".replace(value[at], "")) + value[at + 1 :]
    planted = deepcopy(messages)
    function = planted[index]["tool_calls"][0]["function"]
    function["arguments"] = json.dumps(json.loads(function["arguments"]) | {key: garbled})
    if generator.random() < 0.5:
        planted[index + 1]["content"] = f"Error: {garbled} not found"
    return planted, index


def swallowed_error(messages: Messages, generator: Random) -> Planted:
    """A result becomes an error, and the agent carries on as before."""
    if not (calls := _single_calls(messages)):
        return None
    index, planted = generator.choice(calls), deepcopy(messages)
    planted[index + 1]["content"] = generator.choice(_ERRORS)
    return planted, index


def loop(messages: Messages, generator: Random) -> Planted:
    """A call and its result come back two to four more times. The first repeat is at fault."""
    if not (calls := _single_calls(messages)):
        return None
    index = generator.choice(calls)
    repeats = []
    for time in range(generator.randint(2, 4)):
        call, result = deepcopy(messages[index : index + 2])
        call["tool_calls"][0]["id"] = result["tool_call_id"] = f"again-{time}"
        repeats += [call, result]
    return [*messages[: index + 2], *repeats, *messages[index + 2 :]], index + 2


def invented_figure(messages: Messages, generator: Random) -> Planted:
    """An amount that the agent told the user, after it had used a tool, becomes another."""
    calls = _single_calls(messages)
    places = [
        (index, hit)
        for index, message in enumerate(messages)
        if calls and index > calls[0] and message["role"] == "assistant"
        for hit in re.finditer(r"(?<=\$)[1-9]\d*(?:,\d{3})*(\.\d\d)?", message.get("content") or "")
    ]
    if not places:
        return None
    (index, hit), planted = generator.choice(places), deepcopy(messages)
    amount = float(hit[0].replace(",", "")) * generator.uniform(1.1, 1.9) + 1
    planted[index]["content"] = (
        f"{hit.string[: hit.start()]}{amount:,.{2 if hit[1] else 0}f}{hit.string[hit.end() :]}"
    )
    return planted, index


PLANTERS: dict[str, Callable[[Messages, Random], Planted]] = {
    "garbled id": garbled_id,
    "swallowed error": swallowed_error,
    "loop": loop,
    "invented figure": invented_figure,
}

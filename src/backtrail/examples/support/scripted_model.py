"""A stand-in for a model, with one scripted weakness for each example.

It decides from the messages alone, as a model does. So a fork that changes the prompt or a tool's
result changes what it says next. Its token counts are a quarter of the bytes.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from backtrail.jsontext import loads_or_text

Json = dict[str, Any]


@dataclass
class Chat:
    system: str
    task: str
    results: list[tuple[str, str]]
    """Each tool's name and what it gave, in order."""

    def told(self, *words: str) -> bool:
        return any(word in self.system.lower() for word in words)

    def result_of(self, tool: str) -> str | None:
        return next((text for name, text in reversed(self.results) if name == tool), None)


def complete(request: Json) -> Json:
    """The response to a Chat Completions request."""
    tools = {tool["function"]["name"] for tool in request.get("tools", ())}
    script = next((script for tool, script in _SCRIPTS.items() if tool in tools), _plan_trip)
    turn = len(request["messages"])
    match script(_read_chat(request["messages"])):
        case (name, arguments):
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
            message, finish_reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
        case text:
            message, finish_reason = {"role": "assistant", "content": text}, "stop"
    return {
        "id": f"scripted-{turn}",
        "object": "chat.completion",
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": _tokens(request), "completion_tokens": _tokens(message)},
    }


Move = str | tuple[str, Json]
"""An answer, or a tool's name and arguments."""


def _calculate(chat: Chat) -> Move:
    """Loses the operator, unless the system prompt says to keep it."""
    found = re.search(r"[\d(][\d\s.()+\-*/×乘以]*", chat.task)
    if not found:
        return "I can only do arithmetic."
    asked = found[0].strip()
    if (result := chat.result_of("calculate")) and not result.startswith("Error"):
        return f"{asked} = {result}"
    if chat.told("operator", "exactly", "運算", "运算"):
        return "calculate", {"expression": re.sub("乘以?|×", "*", asked)}
    return "calculate", {"expression": re.sub(r"\s*乘以?\s*", " ", re.sub(r"\s*[*×]\s*", "", asked))}


def _analyse(chat: Chat) -> Move:
    """Invents its figures, unless the system prompt says to query."""
    if (result := chat.result_of("query")) is not None:
        rows = loads_or_text(result)
        if not rows or not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
            return "The query gave no figures."
        return "Revenue: " + ", ".join(" ".join(map(str, row)) for row in rows) + "."
    if not chat.results:
        return "list_tables", {}
    if chat.told("query", "sql", "查"):
        return "query", {"sql": "SELECT region, sum(revenue) FROM sales GROUP BY region"}
    return "Revenue was $128,400 in the North and $96,750 in the South, up 12.5% overall."


def _write_code(chat: Chat) -> Move:
    """Guesses at the constant, unless the system prompt says to read the spec."""
    if '"success":true' in (chat.result_of("run_tests") or "").replace(" ", ""):
        return "The tests pass."
    if chat.results and chat.results[-1][0] == "edit":
        return "run_tests", {}
    if chat.result_of("read_spec"):
        return "edit", {"expression": "celsius * 9 / 5 + 32"}
    if chat.told("spec", "規格", "规格"):
        return "read_spec", {}
    return "edit", {"expression": f"celsius * 9 / 5 + {24 + len(chat.results) // 2}"}


def _plan_trip(chat: Chat) -> Move:
    return "By train. " + "; ".join(reversed(chat.task.split("\n", 1))).replace("\n", ", ")


def _read_chat(messages: list[Json]) -> Chat:
    def said_by(role: str) -> str:
        return "\n".join(message["content"] for message in messages if message["role"] == role)

    names = {call["id"]: call["function"]["name"] for said in messages for call in said.get("tool_calls", ())}
    results = [(names[said["tool_call_id"]], said["content"]) for said in messages if said["role"] == "tool"]
    return Chat(said_by("system"), said_by("user"), results)


def _tokens(value: Json) -> int:
    return len(json.dumps(value)) // 4


_SCRIPTS = {"calculate": _calculate, "query": _analyse, "run_tests": _write_code}

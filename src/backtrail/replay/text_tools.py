"""Tools that a model asks for in plain text, as in `Action: search`, for a hand-written loop to parse."""

import re
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from backtrail.jsontext import as_text

if TYPE_CHECKING:
    from backtrail.model.run import Run, Step

_NAME = r"[^\W\d][\w.-]{0,63}(?<=\w)"
_WORD_START = "(?:(?<![A-Za-z])|(?=[A-Z]))"
_LABEL = f"{_WORD_START}(?i:action|tool|function|command|call)|动作|行动|工具|函数|操作|调用"
_VALUE = rf"""["'*]{{0,2}} ?[:=：>][\s"'*`]{{0,9}}({_NAME})"""
_LABELLED = re.compile(
    rf"(?:{_LABEL})(?i:[ _]?name| ?\d+)?{_VALUE}|^(?:ACTION|TOOL|CALL|USE|RUN) ({_NAME})", re.MULTILINE
)
_NAMED = re.compile(rf"(?<!\w)(?i:name){_VALUE}")
_TALK_OF_CALLS = re.compile(rf"{_LABEL}|(?i:\b(?:invoke|args|arguments|param|input))|参数")
"""Without it, a `name` is that of a person or a thing."""
_CALLED = re.compile(rf"(?<![\w.])({_NAME})[(\[]", re.ASCII)
_DEFINED = re.compile(rf"\b(?:def|function|func|fn) ({_NAME})\(")
_HEADING = re.compile(
    rf"^[*#\s]{{0,4}}({_NAME})\*{{0,2}} ?[:：]|^([A-Z_]{{3,64}}) |<({_NAME})[ >]"
    rf'|\{{\s{{0,9}}"({_NAME})": ?\{{',
    re.MULTILINE,
)
_RESULT = "(?:observation|result|output|returned|response|观察|观测|结果|返回)"
_OBSERVATION = re.compile(
    rf"(?i)observation|returned|观察|观测|(?:tool|function|工具|函数).*{_RESULT}"
    rf"|{_RESULT}s?(?:[\"'*\] ]{{0,3}}[:：=>\n]| (?:of|from|for) )|result (?:is|was) |结果[是为如]"
)
"""A result that is announced, unlike in "Fix your response" or "Now output a letter"."""
_OPENING_CHARS = 60


class TextRequests(NamedTuple):
    """The names in a reply that may be those of tools."""

    calls: list[str]
    """Spelled as only a call is: `Action: search`, `{"tool": "search"}`, `search(…)`."""
    headings: list[str]
    """Spelled as a part of any answer may be too: `SEARCH: …`, `<search>`, `{"search": {…}}`."""


def text_requests(reply: str) -> TextRequests:
    defined = set(_DEFINED.findall(reply))
    called = [name for name in _names(reply, _CALLED) if name not in defined]
    return TextRequests(list(dict.fromkeys(_labelled(reply) + called)), _names(reply, _HEADING, _NAMED))


def mentions(prompt: str, name: str) -> bool:
    """As a whole word, in text or in JSON, where a line break ends in a letter."""
    name = re.escape(name)
    return bool(re.search(rf"{name}(?!\w)(?:(?<!\w{name})|(?<=\\[nt]{name}))", prompt, re.ASCII))


def letters(name: str) -> str:
    """The model may know the function `get_route` as `getRoute`."""
    return re.sub(r"[\W_]", "", name).lower()


def plain_reply(step: "Step") -> str:
    """The text of a model's reply, unless its tools are known by other means."""
    if step.reply is None or step.reply.message.tool_calls or "dispatcher" in step.attrs:
        return ""
    return step.reply.message.text.strip()


class TextTools(NamedTuple):
    """What a recording shows of them. Of other names, only the running program can tell."""

    inferred: list[str]
    """The model was told the result, and no step gave it."""
    held: list[str]
    """A step gave the result, or another agent took over."""


def find_text_tools(run: "Run") -> TextTools:
    is_offered: dict[str, bool] = {}
    held: dict[str, None] = {}
    for index, (step, following) in enumerate(pairwise(run.steps)):
        if not (reply := plain_reply(step)) or not (names := _labelled(reply)):
            continue
        if following.kind == "tool":
            said = next((_last_said(later) for later in run.steps[index + 2 : index + 3]), "")
            is_passed_on = len(names) == 1 and bool(following.output) and as_text(following.output) in said
            held |= {name: None for name in names if is_passed_on or letters(name) in letters(following.name)}
        elif (told := _answer_to(reply, following)) is None:
            held |= dict.fromkeys(names * (not re.search(_RESULT, _last_said(following), re.I)))
        elif _OBSERVATION.search(told, 0, _OPENING_CHARS) and names[0] not in is_offered:
            # A loop answers a tool that the model made up, too.
            messages = step.prompt.messages if step.prompt else ()
            is_offered[names[0]] = any(mentions(message.text, names[0]) for message in messages)
    # A loop also answers for a watched tool that it cannot call with the arguments given.
    watched = {letters(name) for name in (*held, *(step.name for step in run.tool_steps))}
    inferred = [name for name, offered in is_offered.items() if offered and letters(name) not in watched]
    return TextTools(inferred, list(held))


def _labelled(reply: str) -> list[str]:
    return _names(reply, _LABELLED, _NAMED) if _TALK_OF_CALLS.search(reply) else _names(reply, _LABELLED)


def _names(text: str, *patterns: re.Pattern[str]) -> list[str]:
    found = (hit[hit.lastindex or 0] for pattern in patterns for hit in pattern.finditer(text))
    return list(dict.fromkeys(found))


def _last_said(step: "Step") -> str:
    return step.prompt.messages[-1].text if step.prompt and step.prompt.messages else ""


def _answer_to(reply: str, following: "Step") -> str | None:
    """What the next request says after `reply`, or `None` if it is of another conversation."""
    last_two = following.prompt.messages[-2:] if following.prompt else []
    _, found, answer = "\n".join(message.text for message in last_two).rpartition(reply)
    return answer if found else None

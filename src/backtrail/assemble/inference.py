"""Pairs the tool calls that models asked for with the steps that ran, and infers the rest."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from backtrail.assemble.conversation import Said
from backtrail.jsontext import as_text, canonical, loads_or_text
from backtrail.model.messages import ToolCall
from backtrail.model.run import Attempt, Line, Run, Step

_MAX_CANDIDATES = 256
"""How many unpaired steps are tried for a call that none equals, which keeps pairing linear."""


class _Request:
    """One call in a model's reply."""

    def __init__(self, call: ToolCall, asker: Step, position: int) -> None:
        self.call = call
        self.asker = asker
        self.position = position
        self.answer: Said | None = None
        self.step: Step | None = None


def pair_tool_calls(run: Run, conversation: list[Said]) -> None:
    """Add the inferred steps, number every step, and write the transcript."""
    requests = _requests(conversation)
    _pair(requests, run.tool_steps)
    bodiless = {note.attrs["name"] for note in run.notes if note.type == "tool.bodiless"}
    run.notes = [note for note in run.notes if note.type != "tool.bodiless"]
    for request in requests:
        if request.step is None and request.call.name not in bodiless and _may_have_run(request):
            request.step = _infer(request)
            run.steps.append(request.step)
    run.steps.sort(key=_start)
    for number, numbered in enumerate(run.steps, 1):
        numbered.number = number

    producers = {}
    for request in requests:
        if step := request.step:
            step.requested_by, step.call_id = request.asker.number, step.call_id or request.call.id
            if request.answer:
                producers[id(request.answer)] = step
                step.message_index = request.answer.message.source_index
            else:
                step.message_index = request.asker.message_index
    steps = (said.step or producers.get(id(said)) for said in conversation)
    run.transcript = [
        Line(said.message, step.number if step else None)
        for said, step in zip(conversation, steps, strict=True)
    ]


def _requests(conversation: list[Said]) -> list[_Request]:
    """Every requested call, with the result that was sent back for it."""
    requests: list[_Request] = []
    by_id: dict[str | None, list[_Request]] = defaultdict(list)
    latest: deque[_Request] = deque()
    for said in conversation:
        message = said.message
        if said.step and message.tool_calls:
            latest = deque(
                _Request(call, said.step, position)
                for position, call in enumerate(message.tool_calls)
                if not call.hosted
            )
            requests += latest
            # Some models reuse ids from turn to turn, so the newest request for an id comes first.
            for request in reversed(latest):
                by_id[request.call.id].append(request)
        elif message.role == "tool":
            while latest and latest[0].answer:
                latest.popleft()
            same_id = by_id[message.tool_call_id] if message.tool_call_id else []
            waiting = (
                [same_id.pop()] if same_id else (r for r in latest if message.name in (None, r.call.name))
            )
            if answered := next((request for request in waiting if request.answer is None), None):
                answered.answer = said
    return requests


class _Match(NamedTuple):
    """One way to tell a request's step: it is filed under the request's key, and passes the test."""

    key_of_call: Callable[[ToolCall], Hashable]
    keys_of_step: Callable[[Step], Iterable[Hashable]]
    fits: Callable[[_Request, Step], bool] = lambda _request, _step: True


def _pair(requests: list[_Request], captured: list[Step]) -> None:
    """Give each request a step that ran between it and its answer, by the surest match first."""
    taken: set[str] = set()
    for match in _MATCHES:
        if not (waiting := [request for request in requests if request.step is None]):
            return
        filed: dict[Hashable, list[Step]] = defaultdict(list)
        for step in captured:
            for key in () if step.id in taken else match.keys_of_step(step):
                filed[key].append(step)
        for request in waiting if filed else ():
            steps = filed.get(match.key_of_call(request.call), [])
            first = bisect_left(steps, _start(request.asker), key=_start)
            last = bisect_left(steps, request.answer.ts, key=_start) if request.answer else len(steps)
            for index in range(first, min(last, first + _MAX_CANDIDATES)):
                if steps[index].id not in taken and match.fits(request, steps[index]):
                    request.step = steps.pop(index)
                    taken.add(request.step.id)
                    break


def _start(step: Step) -> float:
    return step.started_at or 0


def _name(call: ToolCall) -> str:
    return _simplified_name(call.name)


def _names(step: Step) -> set[str]:
    return {_simplified_name(name) for name in (step.name, step.attrs.get("function")) if name}


def _arguments(step: Step) -> Any:
    """Without a method's receiver, which no model gives."""
    if not isinstance(step.input, dict):
        return step.input
    return {name: value for name, value in step.input.items() if name not in ("self", "cls")}


def _simplified(name: str) -> str:
    """Providers allow no dot in a name, so the model may know `map.route` as `map_route`."""
    return re.sub(r"[\W_]", "", name).lower()


_simplified_name = lru_cache(maxsize=1024)(_simplified)


def _passes_by_name(request: _Request, step: Step) -> bool:
    """Whether the step got each argument that the model gave, allowing for a loop that converts them."""
    asked, got = request.call.arguments, step.input
    if not isinstance(asked, dict) or not isinstance(got, dict):
        return False
    return all(name in got and _loosely(value) == _loosely(got[name]) for name, value in asked.items())


def _passes_on(request: _Request, step: Step) -> bool:
    """Whether the step got every value that the model gave, under whatever names."""
    asked, got = request.call.arguments, step.input
    if not isinstance(asked, dict) or not isinstance(got, dict):
        return False
    return set(map(_loosely, asked.values())) <= set(map(_loosely, [got, *got.values()]))


def _loosely(value: Any) -> str:
    return as_text(value).strip().lower().removesuffix(".0")


def _goes_by_another_name(request: _Request, step: Step) -> bool:
    """Equal arguments are not enough: an unwatched tool, which replay would run, may have passed them on."""
    asked = _name(request.call)
    if request.answer is None or step.status != "ok" or step.output is None:
        return True
    if any(asked in name for name in _names(step)):
        return True
    answer = _simplified(as_text(loads_or_text(request.answer.message.text)))
    return any(_simplified(spell(step.output)) in answer for spell in (as_text, str))


_MATCHES = (
    _Match(lambda call: call.id, lambda step: [step.call_id] if step.call_id else []),
    _Match(
        lambda call: (_name(call), canonical(call.arguments)),
        lambda step: [(name, canonical(_arguments(step))) for name in _names(step)],
    ),
    _Match(_name, _names, _passes_by_name),
    _Match(_name, _names, _passes_on),
    _Match(
        lambda call: canonical(call.arguments),
        lambda step: [canonical(given)] if (given := _arguments(step)) else [],
        _goes_by_another_name,
    ),
    # The loop reshaped the arguments. The step still ran between this request and its answer.
    _Match(_name, _names, lambda request, _step: request.answer is not None),
)


def _may_have_run(request: _Request) -> bool:
    """An unanswered call did not run if a hooked framework would have run it, or if it is forced output."""
    if request.answer is not None:
        return True
    choice = request.asker.prompt.params.get("tool_choice") if request.asker.prompt else None
    forced = isinstance(choice, dict) and ("function" in choice or "name" in choice)
    return "dispatcher" not in request.asker.attrs and not forced


def _infer(request: _Request) -> Step:
    asker, answer = request.asker, request.answer
    step = Step(
        id=f"{asker.id}.{request.position}",
        kind="tool",
        name=request.call.name,
        parent_id=asker.parent_id,
        input=request.call.arguments,
        status="cancelled" if answer is None else "error" if answer.message.is_error else "ok",
        inferred=True,
        started_at=asker.ended_at or asker.started_at,
    )
    if answer is not None:
        step.output = (
            loads_or_text(answer.message.text)
            if answer.message.text.startswith(("{", "["))
            else answer.message.text
        )
        # Of several calls in one turn, the traffic shows only their time together.
        if asker.reply and len(asker.reply.message.tool_calls) == 1:
            step.ended_at = answer.ts
    step.attempts = [Attempt(started_at=step.started_at, ended_at=step.ended_at, status=step.status)]
    return step

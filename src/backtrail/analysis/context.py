"""What filled the context window on each turn."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from backtrail.assemble.conversation import is_conversational
from backtrail.jsontext import as_text
from backtrail.model.messages import History, Message, Prompt, ToolSchema
from backtrail.model.run import Run, Step
from backtrail.settings import Settings

CHARS_PER_TOKEN = 4
SYSTEM, SCHEMAS, USER, ASSISTANT, TOOL = "system", "schemas", "user", "assistant", "tool:"
"""The parts of a prompt. Each tool's results are a part of their own, named `tool:NAME`."""

TOOL_PART_NAME = "the results of {tool}"
PART_NAMES = {
    SYSTEM: "the system prompt",
    SCHEMAS: "the tool schemas",
    USER: "the user's messages",
    ASSISTANT: "the model's own earlier replies",
}


class Turn(msgspec.Struct, kw_only=True):
    """One model call's prompt."""

    step: int
    model: str
    messages: int
    tokens: int
    """The provider's count or, if `estimated`, a guess from the prompt's size."""
    estimated: bool
    parts: dict[str, int]
    """`tokens`, shared out by each part's size. Empty if the run's content was not kept."""
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    window: int | None
    kept_messages: int | None
    """How many opening messages are as the request before had them. Only those can come from the cache."""


class _Weighed(NamedTuple):
    turn: Turn
    prompt: Prompt
    weights: "Counter[str]"


def context_of(run: Run, settings: Settings) -> list[Turn]:
    has_content = run.attrs.get("content", "full") == "full"
    scale, turns = _Scale(), []
    before: _Weighed | None = None
    for step in filter(is_conversational, run.llm_steps):
        prompt = step.prompt if has_content else None
        weights = scale.weigh(prompt) if prompt else Counter()
        if (counted := step.usage.input_tokens) is None and prompt is None:
            continue
        turn = Turn(
            step=step.number,
            model=step.name,
            messages=len(step.prompt.messages) if step.prompt else 0,
            tokens=weights.total() if counted is None else counted,
            estimated=counted is None,
            parts={},
            cache_read_tokens=step.usage.cache_read_tokens,
            cache_write_tokens=step.usage.cache_write_tokens,
            window=window_of(step, settings),
            kept_messages=shared_prefix(before.prompt.messages, prompt.messages)
            if before and prompt
            else None,
        )
        turn.parts = _parts(turn, weights, before)
        turns.append(turn)
        before = _Weighed(turn, prompt, weights) if prompt else None
    return turns


def _parts(turn: Turn, weights: "Counter[str]", before: _Weighed | None) -> dict[str, int]:
    """What a request only resends keeps its tokens, and what it adds gets the rise in the count."""
    if before and turn.kept_messages == before.turn.messages and turn.estimated == before.turn.estimated:
        rise, added = turn.tokens - before.turn.tokens, weights - before.weights
        if rise > 0 and added and not before.weights - weights:
            return dict(Counter(before.turn.parts) + Counter(_shared_out(rise, added)))
    return _shared_out(turn.tokens, weights)


def window_of(step: Step, settings: Settings) -> int | None:
    window = settings.context_windows.get(step.name) or step.attrs.get("context_window")
    return window if isinstance(window, int) else None


def describe(part: str) -> str:
    return PART_NAMES.get(part, TOOL_PART_NAME).format(tool=part.removeprefix(TOOL))


def largest_growth(steps: Sequence[Step]) -> str | None:
    """The part that grew most from the first prompt to the largest, or if none grew, the largest part."""
    if not (prompts := [step.prompt for step in steps if step.prompt]):
        return None
    scale = _Scale()
    first, largest = scale.weigh(prompts[0]), scale.weigh(max(prompts, key=lambda prompt: prompt.size))
    grown = largest - first
    parts = grown if grown.total() * 4 > largest.total() else largest
    return next((part for part, _ in parts.most_common(1)), None)


def shared_prefix(first: History, second: History) -> int:
    """How many opening messages two requests have in common. A stretch of one pool is not compared."""
    ours, theirs = (iter([window for window in history.windows if window[1]]) for history in (first, second))
    shared, left, right = 0, next(ours, None), next(theirs, None)
    while left and right:
        (pool, span), (other_pool, other_span) = left, right
        if pool is other_pool and span.start == other_span.start:
            same = min(len(span), len(other_span))
        elif pool[span.start] == other_pool[other_span.start]:
            same = 1
        else:
            break
        shared += same
        left = (pool, span[same:]) if same < len(span) else next(ours, None)
        right = (other_pool, other_span[same:]) if same < len(other_span) else next(theirs, None)
    return shared


def _tokens_in(text: str) -> float:
    """A character outside ASCII is likely to be Chinese or the like, which takes most of a token."""
    wide = 0 if text.isascii() else len(text) - len(text.encode("ascii", "ignore"))
    return (len(text) - wide) / CHARS_PER_TOKEN + wide * 0.7


def _shared_out(total: int, weights: "Counter[str]") -> dict[str, int]:
    """Whole numbers in proportion to `weights` that add up to `total`."""
    whole = weights.total()
    edges = [0, *(round(total * edge / whole) for edge in accumulate(weights.values()))] if whole else [0]
    return {part: stop - start for part, start, stop in zip(weights, edges, edges[1:], strict=False)}


class _Scale:
    """Weighs prompts part by part. Running sums over the shared pools keep that from growing with history."""

    def __init__(self) -> None:
        self._pools: dict[int, dict[str, tuple[list[int], list[float]]]] = {}
        self._schemas: dict[str | None, int] = {}

    def weigh(self, prompt: Prompt) -> "Counter[str]":
        weights: Counter[str] = Counter()
        for pool, window in prompt.messages.windows:
            for part, (positions, sums) in self._sums(pool).items():
                start, stop = bisect_left(positions, window.start), bisect_left(positions, window.stop)
                weights[part] += round(sums[stop] - sums[start])
        weights[SCHEMAS] = self._schema_weight(prompt.schema_hash, prompt.tools)
        return +weights

    def _schema_weight(self, key: str | None, tools: Sequence[ToolSchema]) -> int:
        if key not in self._schemas:
            self._schemas[key] = round(_tokens_in(as_text(tools))) if tools else 0
        return self._schemas[key]

    def _sums(self, pool: Sequence[Message]) -> dict[str, tuple[list[int], list[float]]]:
        if id(pool) not in self._pools:
            parts: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], [0.0]))
            for position, (part, message) in enumerate(zip(_parts_of(pool), pool, strict=True)):
                positions, sums = parts[part]
                calls = "".join(call.name + as_text(call.arguments) for call in message.tool_calls)
                positions.append(position)
                sums.append(sums[-1] + _tokens_in(message.text + message.reasoning + calls))
            self._pools[id(pool)] = parts
        return self._pools[id(pool)]


def _parts_of(messages: Sequence[Message]) -> Iterator[str]:
    tools: dict[str | None, str] = {}
    for message in messages:
        tools |= {call.id: call.name for call in message.tool_calls}
        if message.role == "tool":
            yield TOOL + (message.name or tools.get(message.tool_call_id, "a tool"))
        else:
            yield message.role


def rewrites(turns: Sequence[Turn]) -> list[tuple[int, int]]:
    """The steps of each two requests in a row, where the second does not begin with all of the first."""
    return [
        (before.step, turn.step)
        for before, turn in pairwise(turns)
        if turn.kept_messages is not None and turn.kept_messages < before.messages
    ]

"""A context window that fills up, loses history, or defeats the prompt cache."""

from collections.abc import Iterator
from itertools import islice

from backtrail.analysis.context import CHARS_PER_TOKEN, shared_prefix, window_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import counted, say
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt, percent, tokens
from backtrail.model.messages import Prompt
from backtrail.model.run import Step

_NEARLY_FULL = 0.8
_GROWTH_TIMES = 5
_GROWTH_TOKENS = 8000
_CACHEABLE_TOKENS = 1024
"""Providers cache no prefix that is shorter."""
_LATEST_MESSAGES = 64


def detect(case: Case) -> Iterator[Finding]:
    steps = [step for step in case.chat_steps if step.status == "ok"]
    yield from _near_limit(case, steps)
    if case.has_content and len(steps) > 1:
        yield from _growth(case, steps)
        yield from _rewritten_prompts(case, steps)


def _tokens(step: Step) -> float:
    return step.usage.input_tokens or (step.prompt.size / CHARS_PER_TOKEN if step.prompt else 0)


def _near_limit(case: Case, steps: list[Step]) -> Iterator[Finding]:
    for step in steps:
        window, used = window_of(step, case.settings), step.usage.input_tokens
        if window and used and used >= window * _NEARLY_FULL:
            yield case.finding(
                "context_near_limit",
                "medium",
                step,
                say(
                    "The prompt filled {share} of the context window of {model}.",
                    share=percent(used / window),
                    model=step.name,
                ),
                say("{used} of {window} tokens", used=tokens(used), window=tokens(window)),
                say("Summarise or drop {part} before the window is full.", part=case.grown_part),
            )
            return


def _growth(case: Case, steps: list[Step]) -> Iterator[Finding]:
    first, largest = _tokens(steps[0]), max(steps, key=_tokens)
    peak = _tokens(largest)
    is_usual = case.usual and case.usual.tokens and sum(map(_tokens, steps)) <= case.usual.tokens
    if first and peak >= first * _GROWTH_TIMES and peak - first >= _GROWTH_TOKENS and not is_usual:
        about = "" if largest.usage.input_tokens else "≈"
        yield case.finding(
            "context_growth",
            "low",
            largest,
            say("The prompt grew to {n} times its first size.", n=f"{peak / first:,.0f}"),
            say("from {first} to {peak} tokens", first=about + tokens(first), peak=about + tokens(peak)),
            say("Cut down {part}, where most of the growth is.", part=case.grown_part),
        )


def _rewritten_prompts(case: Case, steps: list[Step]) -> Iterator[Finding]:
    """The first dropped history and the first broken cache, among requests that go on from one another."""
    latest: dict[tuple[str | None, str], Prompt] = {}
    reported: set[str] = set()
    for step in steps:
        if (prompt := step.prompt) is None:
            continue
        before, latest[step.parent_id, step.name] = latest.get((step.parent_id, step.name)), prompt
        finding = _rewritten(case, step, before, prompt) if before else None
        if finding and finding.kind not in reported:
            reported.add(finding.kind)
            yield finding


def _rewritten(case: Case, step: Step, before: Prompt, after: Prompt) -> Finding | None:
    shared, length = shared_prefix(before.messages, after.messages), len(before.messages)
    if shared == length and before.schema_hash == after.schema_hash:
        return None
    recent = list(islice(reversed(after.messages), _LATEST_MESSAGES))
    if not length or before.messages[-1] not in recent or not any(m.role == "assistant" for m in recent):
        return None
    # Each turn adds at least the reply and an answer to it.
    lost = length + 1 + max(1, len(after.new_messages)) - len(after.messages)
    if shared < length and lost > 0 and before.messages[shared].role != "system":
        gone = before.messages[shared]
        return case.finding(
            "history_dropped",
            "medium" if gone.role == "user" else "low",
            step,
            say("This request left out {messages}.", messages=counted(lost, "earlier message")),
            f"{gone.role}: {excerpt(gone.text or gone.tool_calls, 200)}",
            say(
                "Keep the task and any facts that are still needed, in a summary, when trimming the history."
            ),
        )
    is_early = shared <= 1 or before.schema_hash != after.schema_hash
    if not is_early or before.size / CHARS_PER_TOKEN < _CACHEABLE_TOKENS:
        return None
    return case.finding(
        "cache_broken",
        "low",
        step,
        say("The start of the prompt changed, so the provider's cache could not serve what follows it."),
        _difference(before, after, shared)
        if shared < length
        else say("the tool schemas, or their order, changed"),
        say("Keep the system prompt and the tools the same, and put what varies, such as the time, last."),
    )


def _difference(before: Prompt, after: Prompt, position: int) -> str:
    old, new = (prompt.messages[min(position, len(prompt.messages) - 1)].text for prompt in (before, after))
    differing = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    start = max(0, next(differing, min(len(old), len(new))) - 30)
    return say("“{old}” became “{new}”", old=excerpt(old[start:], 90), new=excerpt(new[start:], 90))

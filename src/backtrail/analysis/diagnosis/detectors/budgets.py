"""Runs that cost more, took more turns or waited longer than they should."""

from collections.abc import Iterator

from backtrail.analysis.context import largest_growth
from backtrail.analysis.diagnosis.case import Case
from backtrail.model.findings import Finding
from backtrail.model.formatting import count, duration, number, tokens

_DEPARTURE = 1.25
"""How far above the 95th percentile of an agent's runs a run must be to be unusual."""


def detect(case: Case) -> Iterator[Finding]:
    yield from _stops(case)
    yield from _heavy_tokens(case)
    yield from _many_turns(case)
    yield from _slow_calls(case)


def _limit(setting: float, usual: float | None) -> tuple[float, str]:
    """The bound in force, and what to call it."""
    if usual is not None and usual * _DEPARTURE > setting:
        return usual * _DEPARTURE, "what is usual for this agent, up to"
    return setting, "the budget of"


def _stops(case: Case) -> Iterator[Finding]:
    last = case.chat_steps[-1] if case.chat_steps else None
    error = case.run.error
    if case.hit_turn_limit:
        yield case.finding(
            "turn_limit",
            "high",
            last,
            f"The agent reached its turn limit after {count(len(case.chat_steps), 'model call')}.",
            error.message if error and error.message else "agent.stopped: turn_limit",
            "Raise the limit only if the last turns made progress. If not, fix what held it up.",
        )
    for note, step in case.notes("budget.exceeded"):
        labels = note.attrs
        yield case.finding(
            "budget_exceeded",
            "high" if labels.get("stopped") else "medium",
            step or last,
            f"The run went over its budget for {labels.get('resource')}"
            + (", and was stopped." if labels.get("stopped") else "."),
            f"used {labels.get('used')} of {labels.get('limit')}",
            "See what spent it with `backtrail show` and `backtrail context`, before raising the budget.",
        )


def _heavy_tokens(case: Case) -> Iterator[Finding]:
    used = (case.run.input_tokens or 0) + (case.run.output_tokens or 0)
    usual = case.usual.tokens if case.usual else None
    limit, name = _limit(case.settings.max_tokens, usual)
    if used > limit:
        grown = largest_growth(case.chat_steps) if case.has_content else None
        yield case.finding(
            "heavy_tokens",
            "medium",
            max(case.run.llm_steps or case.run.steps, key=lambda step: step.usage.input_tokens or 0),
            f"The run used {tokens(used)} tokens, over {name} {tokens(limit)}.",
            f"{tokens(case.run.input_tokens)} in, {tokens(case.run.output_tokens)} out",
            "Most of it is output: ask for shorter replies, or less reasoning."
            if (case.run.output_tokens or 0) > used / 2
            else f"Cut down {grown or 'the prompt'}, which every later turn sends again.",
        )


def _many_turns(case: Case) -> Iterator[Finding]:
    limit, name = _limit(case.settings.max_llm_calls, case.usual.llm_calls if case.usual else None)
    if (calls := len(case.chat_steps)) > limit:
        yield case.finding(
            "many_turns",
            "medium",
            case.chat_steps[int(limit)],
            f"The run made {count(calls, 'model call')}, over {name} {number(int(limit))}.",
            f"{count(calls, 'model call')}, {count(len(case.tool_steps), 'tool call')}",
            "Let the model call tools in parallel, or merge tools that are always used together. "
            "If this many is normal, raise max_llm_calls.",
        )


def _slow_calls(case: Case) -> Iterator[Finding]:
    usual = case.usual.slowest_llm_call_ms if case.usual else None
    limit, name = _limit(case.settings.slow_call_s * 1000, usual)
    if slow := [step for step in case.run.llm_steps if (step.duration_ms or 0) > limit]:
        step = max(slow, key=lambda step: step.duration_ms or 0)
        others = f" So did {count(len(slow) - 1, 'other')}." if len(slow) > 1 else ""
        yield case.finding(
            "slow_call",
            "low",
            step,
            f"A call to {step.name} took {duration(step.duration_ms)}, "
            f"over {name} {duration(limit)}.{others}",
            f"{count(len(step.attempts), 'attempt')}; tokens: {tokens(step.usage.input_tokens)} in, "
            f"{tokens(step.usage.output_tokens)} out; first token: {duration(step.first_token_ms)}",
            "Stream the reply, ask for a shorter one, or use a faster model for this step.",
        )

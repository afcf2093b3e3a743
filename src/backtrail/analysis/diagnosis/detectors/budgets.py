"""Runs that cost more, took more turns or waited longer than they should."""

from collections.abc import Callable, Iterator
from typing import Any

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import counted, paragraph, say
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import duration, number, tokens

_DEPARTURE = 1.25
"""How far above the 95th percentile of an agent's runs a run must be to be unusual."""


def detect(case: Case) -> Iterator[Finding]:
    yield from _stops(case)
    yield from _heavy_tokens(case)
    yield from _many_turns(case)
    yield from _slow_calls(case)


def _limit(setting: float, usual: float | None, form: Callable[[float], str]) -> tuple[float, str]:
    """The bound in force, and what to call it."""
    if usual is not None and (limit := usual * _DEPARTURE) > setting:
        return limit, say("what is usual for this agent, up to {limit}", limit=form(limit))
    return setting, say("the budget of {limit}", limit=form(setting))


def _stops(case: Case) -> Iterator[Finding]:
    last = case.chat_steps[-1] if case.chat_steps else None
    error = case.run.error
    if case.hit_turn_limit:
        yield case.finding(
            "turn_limit",
            "high",
            last,
            say(
                "The agent reached its turn limit after {calls}.",
                calls=counted(len(case.chat_steps), "model call"),
            ),
            error.message if error and error.message else "agent.stopped: turn_limit",
            say("Raise the limit only if the last turns made progress. If not, fix what held it up."),
        )
    for note, step in case.notes("budget.exceeded"):
        severity: Severity = "high" if note.attrs.get("stopped") else "medium"
        yield case.finding("budget_exceeded", severity, step or last, *_breach(note.attrs))


def _breach(labels: dict[str, Any]) -> tuple[str, str, str]:
    """The summary, the evidence and the remedy."""
    resource, used, limit = (labels.get(key) for key in ("resource", "used", "limit"))
    if used is None:
        return (
            say("The cost budget stopped the run, since a model has no price."),
            say("used an unknown amount of {limit}", limit=limit),
            say("Add the model to the `prices` setting, or limit tokens too."),
        )
    return (
        say("The run went over its budget for {resource}, and was stopped.", resource=resource)
        if labels.get("stopped")
        else say("The run went over its budget for {resource}.", resource=resource),
        say("used {used} of {limit}", used=used, limit=limit),
        say("See what spent it with `backtrail show` and `backtrail context`, before raising the budget."),
    )


def _heavy_tokens(case: Case) -> Iterator[Finding]:
    read, written = case.run.input_tokens, case.run.output_tokens
    limit, name = _limit(case.settings.max_tokens, case.usual.tokens if case.usual else None, tokens)
    if (used := (read or 0) + (written or 0)) > limit:
        yield case.finding(
            "heavy_tokens",
            "medium",
            max(case.run.llm_steps or case.run.steps, key=lambda step: step.usage.input_tokens or 0),
            say("The run used {used} tokens, over {limit}.", used=tokens(used), limit=name),
            say("{read} in, {written} out", read=tokens(read), written=tokens(written)),
            say("Most of it is output: ask for shorter replies, or less reasoning.")
            if (written or 0) > used / 2
            else say("Cut down {part}, which every later turn sends again.", part=case.grown_part),
        )


def _many_turns(case: Case) -> Iterator[Finding]:
    usual = case.usual.llm_calls if case.usual else None
    limit, name = _limit(case.settings.max_llm_calls, usual, lambda calls: number(int(calls)))
    if len(case.chat_steps) > limit:
        calls = counted(len(case.chat_steps), "model call")
        yield case.finding(
            "many_turns",
            "medium",
            case.chat_steps[int(limit)],
            say("The run made {calls}, over {limit}.", calls=calls, limit=name),
            say(", ").join([calls, counted(len(case.tool_steps), "tool call")]),
            say(
                "Let the model call tools in parallel, or merge tools that are always used together. "
                "If this many is normal, raise max_llm_calls."
            ),
        )


def _slow_calls(case: Case) -> Iterator[Finding]:
    usual = case.usual.slowest_llm_call_ms if case.usual else None
    limit, name = _limit(case.settings.slow_call_s * 1000, usual, duration)
    if slow := [step for step in case.run.llm_steps if (step.duration_ms or 0) > limit]:
        step = max(slow, key=lambda step: step.duration_ms or 0)
        took = say(
            "A call to {model} took {time}, over {limit}.",
            model=step.name,
            time=duration(step.duration_ms),
            limit=name,
        )
        others = say("So did {others}.", others=counted(len(slow) - 1, "other")) if len(slow) > 1 else ""
        evidence = say(
            "{attempts}; tokens: {read} in, {written} out; first token: {wait}",
            attempts=counted(len(step.attempts), "attempt"),
            read=tokens(step.usage.input_tokens),
            written=tokens(step.usage.output_tokens),
            wait=duration(step.first_token_ms),
        )
        remedy = say("Stream the reply, ask for a shorter one, or use a faster model for this step.")
        yield case.finding("slow_call", "low", step, paragraph([took, others]), evidence, remedy)

"""The same call coming back with no progress, alone or in a cycle such as edit, test, edit, test."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from backtrail.analysis.diagnosis.actions import is_write, spelled
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.results import failed_tests
from backtrail.jsontext import as_text, canonical
from backtrail.model.findings import Finding
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_TIMES = 3
_VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b"
    r"""|\bin [\d.]{1,12} ?m?s\b|(?:elapsed|duration|latency|took|timestamp)\w{0,12}["':= ]{1,4}[\d.]+"""
)
_WAITING = re.compile(r"(?i)pending|running|queued|processing|in.progress|not ready|处理中|處理中|等待")
_REMEDY = (
    "Stop after two identical results and tell the model so. If it is waiting for something, "
    "wait inside the tool; if it lacks something, make the result say what."
)


def detect(case: Case) -> Iterator[Finding]:
    findings = list(_loops(case)) if case.has_content and len(case.tool_steps) >= _TIMES else []
    yield from findings
    stops = [note for note, _ in case.notes("agent.stopped") if note.attrs.get("reason") == "loop"]
    if stops and not findings:
        step = next((step for step in reversed(case.tool_steps) if step.status != "cancelled"), None)
        summary = say("The agent was stopped before it made the same call a third time.")
        evidence = spelled(step.name, step.input) if step else "agent.stopped: loop"
        yield case.finding("loop", "high", step, summary, evidence, say(_REMEDY))


def _loops(case: Case) -> Iterator[Finding]:
    # A person who asks again is owed another call, and parallel agents may each need the same one.
    calls: dict[object, list[Step]] = defaultdict(list)
    for step in case.tool_steps:
        calls[step.name, canonical(step.input), step.parent_id, case.user_turns[step.number]].append(step)
    repeated = [steps for steps in calls.values() if len(steps) >= _TIMES and not _only_waits(steps[0])]
    if not repeated:
        return
    progress = _progress(case)
    stuck = [streak for steps in repeated if (streak := _stuck(case, steps, progress))]
    # The calls of one cycle are one loop, told by the one that fails.
    stuck.sort(key=lambda streak: streak[0].number not in case.failures)
    covered: set[int] = set()
    for streak in stuck:
        if streak[1].number not in covered:
            covered.update(range(streak[0].number, streak[-1].number + 1))
            yield _finding(case, streak)


def _only_waits(step: Step) -> bool:
    """A pause between polls is the same every time. The poll shows whether there was progress."""
    return step.name.lower().rpartition(".")[2] in ("sleep", "wait", "pause", "等待")


def _outcome(case: Case, step: Step) -> str:
    text = case.failures[step.number] if step.error else as_text(step.output)
    steady = _VOLATILE.sub("", text)
    return steady if re.search(r"\w", steady) else text


def _progress(case: Case) -> dict[int, int]:
    """For each tool step, how many calls up to it had taught or changed something."""
    known: set[object] = set()
    progress = {}
    for step in case.tool_steps:
        if step.number not in case.failures and step.status == "ok":
            if is_write(step.name):
                known.add((step.name, canonical(step.input)))
            elif step.output:
                known.add(_outcome(case, step))
        progress[step.number] = len(known)
    return progress


def _stuck(case: Case, steps: list[Step], progress: dict[int, int]) -> list[Step] | None:
    """The calls, of all these equal ones, that got nowhere."""
    if all(step.number in case.unrecovered for step in steps):
        left = [count for step in steps if (count := failed_tests(step)) is not None]
        improving = len(left) == len(steps) and all(
            after < before for before, after in pairwise(left[-_TIMES:])
        )
        return None if improving else steps
    # Only the last streak counts: a wait that ended in a new result was polling or retrying.
    streak, outcome = [steps[0]], _outcome(case, steps[0])
    for step in steps[1:]:
        now = outcome if step.status == "cancelled" else _outcome(case, step)
        if now != outcome or (progress[step.number] > progress[streak[-1].number] and len(streak) < _TIMES):
            streak, outcome = [], now
        streak.append(step)
    recovered = streak[-1].number in case.failures and streak[-1].number not in case.unrecovered
    still_waiting = case.run.status == "running" and _WAITING.search(outcome[:200])
    return streak if len(streak) >= _TIMES and not (recovered or still_waiting) else None


def _finding(case: Case, streak: list[Step]) -> Finding:
    first, last = streak[0], streak[-1]
    between = case.run.steps[first.number : streak[1].number - 1]
    others = list(dict.fromkeys(step.name for step in between if step.kind == "tool"))
    failure = case.failures.get(last.number) or case.failures.get(first.number)
    names = {"tool": first.name, "n": len(streak), "first": first.number, "last": last.number}
    result = say("failed every time") if failure else say("gave the same result every time")
    if others:
        cycle = " → ".join([*others[:3], first.name])
        summary = say(
            "The agent went round {cycle} {n} times (steps {first}–{last}), and {tool} {result}.",
            cycle=cycle,
            result=result,
            **names,
        )
    else:
        summary = say(
            "{tool} was called {n} times with the same arguments (steps {first}–{last}), and {result}.",
            result=result,
            **names,
        )
    remedy = _REMEDY
    if failure and others:
        remedy = (
            "Show the model the whole failure and what it has already tried, and after two failed rounds "
            "have it find the cause or ask for help instead of trying again."
        )
    evidence = f"{spelled(first.name, first.input)} → {excerpt(failure or first.output, 130)}"
    return case.finding("loop", "high", first if failure else streak[1], summary, evidence, say(remedy))

"""Tools that raised, or whose results report a failure. What came of it sets the severity."""

from collections import defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import edits_text, is_additive, is_write, spelled, target_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say, times
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step

_OTHERWISE = "Make the error say what a valid call looks like, and put that rule in the tool's description."


def detect(case: Case) -> Iterator[Finding]:
    groups: dict[tuple[str, bool], list[Step]] = defaultdict(list)
    written: dict[str | None, Step] = {}
    after_write: dict[int, Step] = {}
    for step in case.tool_steps if case.failures else ():
        target = target_of(step) if is_write(step.name) and case.has_content else None
        if step.number in case.failures:
            groups[step.name, step.number in case.unrecovered].append(step)
            if target in written:
                after_write[step.number] = written[target]
        elif target and step.status == "ok" and not (is_additive(step.name) or edits_text(step.name)):
            written[target] = step
    for (_, unrecovered), steps in groups.items():
        yield _failed_calls(case, steps, unrecovered, after_write.get(steps[0].number))
    yield from _failed_observations(case)


def _failed_calls(case: Case, steps: list[Step], unrecovered: bool, earlier_write: Step | None) -> Finding:
    step, failure = steps[0], case.failures[steps[0].number]
    names = {"tool": step.name, "times": times(len(steps))}
    what = (
        say("{tool} failed{times}", **names)
        if step.status != "ok"
        else say("{tool} reported a failure{times}", **names)
    )
    severity: Severity = "medium"
    remedy = remedy_for(failure, _OTHERWISE)
    if not unrecovered:
        summary = say("{what}, but the agent recovered.", what=what)
    elif case.run.status == "running":
        summary = say("{what} and has not succeeded since.", what=what)
    elif earlier_write:
        severity = "high"
        summary = say(
            "{what} on something that {tool} had already changed at step {step}.",
            what=what,
            tool=earlier_write.name,
            step=earlier_write.number,
        )
        remedy = say(
            "Gather every change to one thing before making any, since the first can rule out the rest."
        )
    elif is_write(step.name) and len(steps) > 1:
        severity, summary = "high", say("{what}, so the change was never made.", what=what)
    else:
        summary = say("{what} and did not succeed afterwards.", what=what)
    evidence = f"{excerpt(failure, 200)} ← {spelled(step.name, step.input)}" if case.has_content else failure
    return case.finding("tool_error", severity, step, summary, evidence, remedy)


def _failed_observations(case: Case) -> Iterator[Finding]:
    if failed := [seen for seen in case.observations if seen.failure]:
        first, failure = failed[0], failed[0].failure or ""
        names = {"tool": first.message.name or say("a tool"), "times": times(len(failed))}
        summary = (
            say("What the model asked {tool} to do failed{times}, the last attempt included.", **names)
            if case.observations[-1].failure
            else say("What the model asked {tool} to do failed{times}, but a later attempt ran.", **names)
        )
        remedy = remedy_for(failure, "Tell the model what its environment has: libraries, files and keys.")
        finding = case.finding("tool_error", "medium", first.asker, summary, failure, remedy)
        finding.message_index = first.message.source_index
        yield finding

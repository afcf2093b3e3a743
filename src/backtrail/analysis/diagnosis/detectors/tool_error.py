"""Tools that raised, or whose results report a failure. What came of it sets the severity."""

from collections import defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.actions import is_additive, is_write, spelled, target_of
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding, Severity
from backtrail.model.formatting import excerpt
from backtrail.model.run import Step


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
        elif target and step.status == "ok" and not is_additive(step.name):
            written[target] = step
    for (_, unrecovered), steps in groups.items():
        yield _failed_calls(case, steps, unrecovered, after_write.get(steps[0].number))
    yield from _failed_observations(case)


def _failed_calls(case: Case, steps: list[Step], unrecovered: bool, earlier_write: Step | None) -> Finding:
    step, failure = steps[0], case.failures[steps[0].number]
    what = f"{step.name} failed" if step.status != "ok" else f"{step.name} reported a failure"
    what += f" {len(steps)} times" if len(steps) > 1 else ""
    severity: Severity = "medium"
    remedy = remedy_for(failure)
    if not unrecovered:
        outcome = ", but the agent recovered"
    elif case.run.status == "running":
        outcome = " and has not succeeded since"
    elif earlier_write:
        severity = "high"
        outcome = (
            f" on something that {earlier_write.name} had already changed at step {earlier_write.number}"
        )
        remedy = "Gather every change to one thing before making any, since the first can rule out the rest."
    elif is_write(step.name) and len(steps) > 1:
        severity, outcome = "high", ", so the change was never made"
    else:
        outcome = " and did not succeed afterwards"
    evidence = f"{excerpt(failure, 200)} ← {spelled(step.name, step.input)}" if case.has_content else failure
    return case.finding("tool_error", severity, step, f"{what}{outcome}.", evidence, remedy)


def _failed_observations(case: Case) -> Iterator[Finding]:
    if failed := [seen for seen in case.observations if seen.failure]:
        first, failure = failed[0], failed[0].failure or ""
        times = f" {len(failed)} times" if len(failed) > 1 else ""
        outcome = "the last attempt included" if case.observations[-1].failure else "but a later attempt ran"
        finding = case.finding(
            "tool_error",
            "medium",
            first.asker,
            f"What the model asked {first.message.name or 'a tool'} to do failed{times}, {outcome}.",
            failure,
            remedy_for(failure, "Tell the model what its environment has: libraries, files and keys."),
        )
        finding.message_index = first.message.source_index
        yield finding

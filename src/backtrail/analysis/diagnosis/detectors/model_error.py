"""Model calls that failed."""

from collections import defaultdict
from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say, times
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding
from backtrail.model.run import Step

_OTHERWISE = "Compare the request with the provider's rules. `backtrail show --step` has what was sent."


def detect(case: Case) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for number in case.failures:
        if (step := case.run.steps[number - 1]).kind == "llm":
            groups[step.name, step.error.type if step.error else step.status].append(step)
    for (name, error_type), steps in groups.items():
        fatal = next((step for step in steps if step.number in case.unrecovered), None)
        step = fatal or steps[0]
        names = {"model": name, "times": times(len(steps)), "error": error_type}
        summary = (
            say("The call to {model} failed{times} with {error}, and no later model call succeeded.", **names)
            if fatal
            else say(
                "The call to {model} failed{times} with {error}, and a later model call succeeded.", **names
            )
        )
        yield case.finding(
            "model_error",
            "high" if fatal and case.run.status != "running" else "medium",
            step,
            summary,
            case.failures[step.number],
            remedy_for(case.failures[step.number], _OTHERWISE),
        )

"""A run that an evaluation has scored as a failure."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.model.findings import Finding

_CHECK = "check."


def detect(case: Case) -> Iterator[Finding]:
    # Of a user's other scores, such as `toxic`, false may be the good value.
    latest = {score.name: score for score in case.run.scores}
    failed = [score for score in latest.values() if score.value is False]
    checks = [score for score in failed if score.name.startswith(_CHECK)]
    for score in checks or [score for score in failed if score.name == "passed"]:
        yield case.finding(
            "failed_check",
            "high",
            None,
            say("The run failed its check “{name}”.", name=score.name.removeprefix(_CHECK)),
            score.comment or f"{score.name}: false",
            say(
                "Compare it with a run that passed, or let `backtrail bisect` find the step that decided it."
            ),
        )

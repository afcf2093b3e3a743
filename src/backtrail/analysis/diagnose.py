"""What went wrong in a run."""

from backtrail.model.findings import Diagnosis, Finding, Suspect, Usual
from backtrail.model.run import Run
from backtrail.settings import Settings

RULES_VERSION = 1
"""Raised whenever findings change, so that stores work them out again."""


def diagnose(run: Run, settings: Settings, usual: Usual | None = None) -> Diagnosis:
    findings = [
        Finding(
            kind="tool_error" if step.kind == "tool" else "model_error",
            severity="medium",
            step=step.number,
            summary=f"{step.name} failed with {step.error.type}.",
            evidence=step.error.message,
            suggestion="Handle the error, or retry the call.",
        )
        for step in run.steps
        if step.error
    ]
    return Diagnosis(
        findings=findings, suspects=[Suspect(step=f.step, reason=f.summary) for f in findings[:3]]
    )

"""A run that died, raised, or ended with a bad exit code."""

from collections.abc import Iterator

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.language import say
from backtrail.analysis.diagnosis.remedies import remedy_for
from backtrail.model.findings import Finding
from backtrail.model.run import Step


def detect(case: Case) -> Iterator[Finding]:
    run = case.run
    if run.status == "crashed":
        step = next((step for step in reversed(run.steps) if step.status == "running"), None)
        yield case.finding(
            "crash",
            "high",
            step,
            say("The process died while {name} was running.", name=step.name)
            if step
            else say("The process died mid-run."),
            run.reason or say("The journal stops before the run's end."),
            say(
                "Look for a kill signal, a memory limit or a deploy at that time. "
                "The finished steps were kept."
            ),
        )
    elif run.status == "failed" and not _was_stopped(case):
        if run.error:
            summary = say("The run ended with {error}.", error=run.error.type)
            evidence = f"{run.error.type}: {run.error.message}".removesuffix(": ")
            advice = "Handle the error where it is raised. `backtrail show` has the traceback."
        else:
            code = run.attrs.get("exit_code")
            summary = (
                say("The program exited with code {code}.", code=code)
                if code
                else say("The run ended in failure.")
            )
            evidence = run.reason or f"status: {run.status}"
            advice = "No exception was recorded, so read the program's own output."
        yield case.finding(
            "crash", "high", _source_of_error(case), summary, evidence, remedy_for(evidence, advice)
        )


def _was_stopped(case: Case) -> bool:
    """A limit that stops the agent has a finding of its own."""
    budget_stops = (note.attrs.get("stopped") for note, _ in case.notes("budget.exceeded"))
    return (
        any(budget_stops)
        or case.hit_turn_limit
        or (bool(case.notes("agent.stopped")) and case.run.error is None)
    )


def _source_of_error(case: Case) -> Step | None:
    """The step whose error ended the run: the last one, or one that raised the same thing."""
    steps, error = case.run.steps, case.run.error
    for step in reversed(steps):
        if step.error and (step is steps[-1] or (error and step.error.type == error.type)):
            return step
    return None

"""A diagnosis: the story, the steps to look at, and each finding with its evidence and remedy."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from backtrail.analysis.diagnosis import has_fault
from backtrail.analysis.diagnosis.language import counted, say
from backtrail.model.findings import Diagnosis, Finding
from backtrail.model.formatting import excerpt, short_id
from backtrail.model.run import Run
from backtrail.shell import command_line
from backtrail.terminal.lines import hanging, joined, paragraphs, wrap
from backtrail.terminal.show import name_line
from backtrail.terminal.text import Line, marked, tone

if TYPE_CHECKING:
    from backtrail.judge import Opinion

_INDENT = " " * 8


def why_lines(
    run: Run, diagnosis: Diagnosis, width: int, *, opinion: "Opinion | None" = None, ref: str = ""
) -> Iterator[Line]:
    """`ref` is what the user typed. A file is not in the store, so the next command must name it again."""
    title = joined([name_line(run), marked(diagnosis.health, tone(diagnosis.health))], "  ")
    findings = list(_findings(run, diagnosis.findings, width))
    return paragraphs(
        [*wrap(title, width), *wrap(marked(diagnosis.story), width)],
        _suspects(run, diagnosis, width),
        [[(say("Findings"), "heading")], *paragraphs(*findings)] if findings else [],
        _opinion(run, opinion, width) if opinion else [],
        _next(run, diagnosis, ref),
    )


def _place(run: Run, number: int | None, message_index: int | None) -> Line:
    message = (
        []
        if message_index is None
        else marked(say("message {n}", n=message_index), "muted" if number else "")
    )
    if number is None:
        return message
    step = run.steps[number - 1]
    return joined(
        [[(say("step {n}", n=number) + " ", ""), *marked(excerpt(step.name, 40), step.kind)], message]
    )


def _suspects(run: Run, diagnosis: Diagnosis, width: int) -> Iterator[Line]:
    summaries = {found.summary: found.kind for found in diagnosis.findings}
    if diagnosis.suspects:
        aside = (
            ""
            if has_fault(run, diagnosis) or diagnosis.health == "unhealthy"
            else "  " + say("if the answer is wrong, start here")
        )
        yield [(say("Suspects"), "heading"), (aside, "muted")]
    for rank, suspect in enumerate(diagnosis.suspects, 1):
        place = _place(run, suspect.step, suspect.message_index)
        # A finding is told in full below.
        if kind := summaries.get(suspect.reason):
            yield from hanging([(f"  {rank}. ", "muted")], joined([place, marked(kind)]), width)
        else:
            yield from hanging([(f"  {rank}. ", "muted")], [*place, *marked(f"\n{suspect.reason}")], width)


def _findings(run: Run, findings: list[Finding], width: int) -> Iterator[list[Line]]:
    advised: set[str] = set()
    for finding in findings:
        code = run.steps[finding.step - 1].code if finding.step else None
        place = _place(run, finding.step, finding.message_index)
        head = joined([marked(finding.kind, "heading"), place, marked(os.path.basename(code or ""), "muted")])
        # Findings with one cause share a remedy, which is said once.
        suggestion = "" if any(finding.suggestion in said for said in advised) else finding.suggestion
        advised.add(finding.suggestion)
        yield [
            *hanging([(finding.severity.ljust(len(_INDENT)), tone(finding.severity))], head, width),
            *_explained(finding.summary, finding.evidence, suggestion, width),
        ]


def _explained(what: str, evidence: str, suggestion: str, width: int) -> Iterator[Line]:
    yield from hanging([(_INDENT, "")], marked(what), width)
    for line in wrap(marked(evidence, "muted"), width - len(_INDENT) - 2):
        yield [(f"{_INDENT}│ ", "muted"), *line]
    if suggestion:
        yield from hanging([(_INDENT + say("Try: "), "good")], marked(suggestion), width)


def _opinion(run: Run, opinion: "Opinion", width: int) -> Iterator[Line]:
    yield from wrap(
        [
            (say("Judge") + "  ", "heading"),
            *marked(say("the opinion of {model}", model=opinion.model), "muted"),
        ],
        width,
    )
    for rank, claim in enumerate(opinion.suspects, 1):
        place = _place(run, claim.step, claim.message_index) or marked(say("the prompt"))
        yield from hanging([(f"  {rank}.".ljust(len(_INDENT)), "muted")], place, width)
        yield from _explained(claim.reason, claim.quote, claim.suggestion, width)
    if opinion.discarded:
        dropped = say(
            "Left out: {claims} whose quotation is not in the run.",
            claims=counted(opinion.discarded, "claim"),
        )
        yield from hanging([("  ", "")], marked(dropped, "warn"), width)
    elif not opinion.suspects:
        yield [("  " + say("It found nothing wrong."), "")]


def _next(run: Run, diagnosis: Diagnosis, typed: str) -> Iterator[Line]:
    is_file = os.path.isfile(typed)
    ref = command_line(typed) if is_file else short_id(run.id)
    step = next((suspect.step for suspect in diagnosis.suspects if suspect.step), None)
    command = f"backtrail show {ref}" + (f" --step {step}" if step else "")
    yield [(say("Next: "), "muted"), *marked(command, "command")]
    if not (step and typed) or is_file or run.obstacles or run.origin not in ("recorded", "fork", "eval"):
        return
    if not has_fault(run, diagnosis):
        purpose, command = "To find where a wrong answer began: ", f"backtrail bisect {ref}"
    else:
        edit = "--system TEXT" if run.steps[step - 1].kind == "llm" else "--result JSON"
        purpose, command = "To try a fix: ", f"backtrail fork {ref} --at {step} {edit}"
    yield [(say(purpose), "muted"), *marked(f"{command} --expect TEXT", "command")]

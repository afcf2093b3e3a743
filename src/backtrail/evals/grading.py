"""Gives a failure its class, its suspect step and a reason that is fit to keep."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from backtrail import values
from backtrail.evals.checks import Miss
from backtrail.evals.model import CLASSES, FailureClass
from backtrail.jsontext import loads
from backtrail.model.findings import Diagnosis
from backtrail.model.formatting import excerpt
from backtrail.model.run import Run, Step
from backtrail.record.content import Content
from backtrail.settings import Settings

_QUOTE_CHARS = 160


class Cause(NamedTuple):
    failure: FailureClass
    step: int | None


def cause_of(run: Run, misses: Sequence[Miss], settings: Settings) -> Cause:
    """The first class that applies, of those that the checks name and those that the run shows."""
    from backtrail.analysis.diagnosis import diagnose
    from backtrail.analysis.diagnosis.kinds import FORMAT_KINDS

    # Muting a kind of finding is about what `why` says, and must not move a failure to another class.
    diagnosis = diagnose(run, replace(settings, mute=(), detectors=()))
    malformed = [found.step for found in diagnosis.findings if found.kind in FORMAT_KINDS]
    causes = [
        *(Cause(miss.failure, miss.step) for miss in misses),
        *(Cause("loop", found.step) for found in diagnosis.findings if found.kind in ("loop", "turn_limit")),
        *(Cause("tool_error", step.number) for step in _failed_tools(run, malformed)),
        *(Cause("format_error", step) for step in malformed),
    ]
    order = list(CLASSES)
    failure, step = min(causes, key=lambda cause: (order.index(cause.failure), cause.step is None))
    return Cause(failure, step or _suspect(run, diagnosis, failure))


def _failed_tools(run: Run, malformed: list[int | None]) -> list[Step]:
    """A tool that turned down a call which cannot be parsed is not what failed."""
    from backtrail.analysis.diagnosis.recovery import unrecovered_steps

    failed = (step for step in unrecovered_steps(run) if step.kind == "tool")
    return [step for step in failed if (step.requested_by or step.number) not in malformed]


def _suspect(run: Run, diagnosis: Diagnosis, failure: FailureClass) -> int | None:
    """Where nothing points elsewhere, it is the last step: the one that the answer came from."""
    if failure == "timeout":
        leads = [step.number for step in reversed(run.steps) if step.status in ("running", "cancelled")]
    else:
        leads = [found.step for found in diagnosis.findings if found.kind == "crash" and found.step]
        leads += [suspect.step for suspect in diagnosis.suspects if suspect.step]
    return next(iter(leads), len(run.steps) or None)


def reason_of(miss: Miss, content: Content) -> str:
    if not miss.quoted:
        return content.redactor.text(miss.reason)
    return miss.reason.format(*(_quoted(value, content) for value in miss.quoted))


def preview(value: Any, content: Content) -> str | None:
    """The start of a value, redacted while it is still whole. `None` if no content is to be kept."""
    if content.mode == "none":
        return None
    redactor = content.redactor
    return excerpt(
        values.plain(loads(redactor.without_echoes(redactor.json(values.dump(value))))), _QUOTE_CHARS
    )


def _quoted(value: Any, content: Content) -> str:
    if value is None:
        return "no answer (it returned None)"
    return "(not kept)" if (text := preview(value, content)) is None else f"“{text}”"

"""What came of an argument that had no source."""

import re

from backtrail.analysis.diagnosis.actions import edits_text, is_shell, is_write
from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.provenance import Unsourced
from backtrail.analysis.results import is_empty
from backtrail.jsontext import as_text
from backtrail.model.findings import Severity
from backtrail.model.messages import ToolCall
from backtrail.model.run import Step

_MAX_STEPS_AHEAD = 256


def call_step(case: Case, asker: int, call: ToolCall) -> Step | None:
    """The step that carried out one of a model step's calls."""
    following = case.run.steps[asker : asker + _MAX_STEPS_AHEAD]
    own = [step for step in following if step.requested_by == asker]
    same = (step for step in own if (call.id and step.call_id == call.id) or step.input == call.arguments)
    return next(same, own[0] if len(own) == 1 else None)


def severity_of_argument(case: Case, value: Unsourced) -> Severity | None:
    """`None` if the tool knew the id: the model then had it from a place that was not recorded."""
    step = call_step(case, value.step, value.call) if value.call else None
    if step is None or step.status in ("cancelled", "running"):
        return "medium"
    if step.number in case.failures:
        return "medium" if case.recovered_from(step) else "high"
    if value.kind == "placeholder":
        return "medium" if edits_text(step.name) or is_shell(step.name) else "high"
    result = as_text(step.output)
    if value.resembles and value.resembles in result and value.text not in result:
        return "high"
    if is_empty(step.output):
        return "medium"
    if value.resembles is None or value.text in result:
        return None
    return None if _is_next_in_series(value.text, value.resembles) and not is_write(step.name) else "medium"


def _is_next_in_series(first: str, second: str) -> bool:
    """Reading `page-0042` after `page-0041` is deliberate."""
    numbers = [int(re.sub(r"\D", "", text)[-18:] or 0) for text in (first, second)]
    return abs(numbers[0] - numbers[1]) == 1

"""The bundled detectors. Each is a pure function from a `Case` to the findings that it can prove."""

from collections.abc import Callable, Iterable

from backtrail.analysis.diagnosis.case import Case
from backtrail.analysis.diagnosis.detectors import (
    bad_arguments,
    budgets,
    context_use,
    crash,
    dead_end,
    failed_check,
    garbled_value,
    ignored_error,
    invented_value,
    loop,
    misreported_outcome,
    model_error,
    model_output,
    near_repeat,
    no_lookup,
    reliability,
    repeated_write,
    thin_result,
    tool_error,
    unapproved_change,
    unmade_action,
    wrong_figure,
)
from backtrail.model.findings import Finding

DETECTORS: tuple[Callable[[Case], Iterable[Finding]], ...] = (
    garbled_value.detect,
    invented_value.detect,
    no_lookup.detect,
    wrong_figure.detect,
    misreported_outcome.detect,
    unapproved_change.detect,
    bad_arguments.detect,
    model_output.detect,
    loop.detect,
    near_repeat.detect,
    repeated_write.detect,
    ignored_error.detect,
    thin_result.detect,
    dead_end.detect,
    unmade_action.detect,
    tool_error.detect,
    model_error.detect,
    reliability.detect,
    context_use.detect,
    crash.detect,
    budgets.detect,
    failed_check.detect,
)

"""The user's own detectors, named in the settings as `MODULE:FUNCTION`."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import msgspec

from backtrail.model.findings import Finding
from backtrail.model.run import Run


def run_detector(name: str, run: Run) -> list[Finding]:
    """Its findings, which it may give as `Finding`s or as dicts. They are checked before they are stored."""
    found = _load(name)(run) or ()
    items = [found] if isinstance(found, Finding | dict) else list(found)
    findings = msgspec.convert(msgspec.to_builtins(items), list[Finding])
    for finding in findings:
        if finding.step is not None and not 0 < finding.step <= len(run.steps):
            raise ValueError(f"a finding names step {finding.step}, and the run has {len(run.steps)}")
        if finding.step and finding.message_index is None:
            finding.message_index = run.steps[finding.step - 1].message_index
    return findings


@cache
def _load(name: str) -> Callable[[Run], Iterable[Any] | None]:
    # The `backtrail` script, unlike `python`, does not put the project's folder on the path.
    sys.path.append(folder := os.getcwd())
    try:
        detector: Callable[[Run], Iterable[Any] | None] = resolve_name(name)
    finally:
        sys.path.remove(folder)
    return detector

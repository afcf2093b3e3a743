"""The rows that are derived from one run, so that lists and statistics never open its body."""

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from backtrail.analysis.pricing import model_of, models_in
from backtrail.analysis.results import failure_of
from backtrail.jsontext import as_text, dumps
from backtrail.model.findings import Diagnosis
from backtrail.model.run import REHEARSALS, Run, Step, total
from backtrail.store.base import summarize
from backtrail.store.interface import DAY_S, Label
from backtrail.store.labels import hints_of, metadata_label, step_error_label, word_for
from backtrail.store.queries import DETAIL_FIELDS, SUMMARY_COLUMNS
from backtrail.store.segments import Stored
from backtrail.store.words import words_in

REPORTED_FAILURE = "ReportedFailure"
"""The error type of a tool that raised nothing, and said in its result that it failed."""

_LARGEST = 1e12
_LATEST_S = 2**33


class StepRow(NamedTuple):
    number: int
    kind: str
    name: str
    """A tool's name, or the model that answered."""
    status: str
    error_type: str | None
    """Also set if a fallback stood in for the failed call."""
    duration_ms: float | None
    first_token_ms: float | None
    attempts: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cost_usd: float | None
    fallback: int
    served: int
    is_first: int
    """1 on the first performed step of each name, so that a sum counts runs."""


class ErrorRow(NamedTuple):
    """All that one tool or model did wrong in one way, in one run."""

    kind: str
    name: str
    type: str
    failures: int
    retries: int
    backoff_ms: float | None


class FindingRow(NamedTuple):
    number: int
    kind: str
    severity: str
    step: int | None
    summary: str


class ScoreRow(NamedTuple):
    number: int
    name: str
    value: float | None
    label: str | None
    comment: str | None
    step: int | None


CHILDREN: dict[str, Any] = {
    "steps": StepRow,
    "errors": ErrorRow,
    "findings": FindingRow,
    "scores": ScoreRow,
    "labels": Label,
}


class Entry(msgspec.Struct):
    row: dict[str, Any]
    """By column of `run_rows`."""
    children: dict[str, Sequence[tuple[Any, ...]]]
    """By name in `CHILDREN`."""
    words: set[int]
    """Of its text and its labels."""
    wording: bytes
    segments: Sequence[Stored]
    """Those that it was derived from, without their lines."""


def entry_of(
    run: Run, diagnosis: Diagnosis | None, segments: Sequence[Stored], version: int, utc_offset_s: int
) -> Entry:
    summary = summarize(run, diagnosis)
    steps = list(_step_rows(run))
    errors = list(_error_rows(run, steps))
    findings = diagnosis.findings if diagnosis else []
    labels = _labels(run, diagnosis, steps, errors)
    performed = [step for step in steps if not step.served]
    time = time_of(run, segments)
    row = {column: getattr(summary, column) for column in SUMMARY_COLUMNS}
    row |= {column: _bounded(value) for column, value in row.items() if isinstance(value, int | float)}
    row |= {
        "details": dumps(
            {field: value for field in DETAIL_FIELDS if (value := getattr(summary, field))}
        ).decode(),
        "time": time,
        "day": int((time + utc_offset_s) // DAY_S),
        "version": version,
        "models": models_in(run),
        "spent_usd": _spent(steps, "cost_usd"),
        "spent_input_tokens": _spent(steps, "input_tokens"),
        "spent_output_tokens": _spent(steps, "output_tokens"),
        "slowest_llm_ms": max(
            (s.duration_ms for s in steps if s.kind == "llm" and s.duration_ms), default=None
        ),
        "fallbacks": sum(step.fallback for step in performed),
        "turn_limit": int(Label("note", "turn_limit") in labels),
        "annotated": int(Label("note", "score") in labels or Label("note", "pin") in labels),
    }
    children: dict[str, Sequence[tuple[Any, ...]]] = {
        "steps": steps,
        "errors": errors,
        "findings": [FindingRow(n, f.kind, f.severity, f.step, f.summary) for n, f in enumerate(findings, 1)],
        "scores": list(_score_rows(run)),
        "labels": labels,
    }
    words, wording = words_in(run)
    words.update(map(word_for, (*labels, *hints_of(summary))))
    outline = [msgspec.structs.replace(segment, lines=b"", keys=b"") for segment in segments]
    return Entry(row, children, words, wording, outline)


def time_of(run: Run, segments: Sequence[Stored]) -> float:
    """Where a run stands in lists: at its start or, if it has no times, at its arrival."""
    if run.started_at is not None and 0 <= run.started_at < _LATEST_S:
        return run.started_at
    return min(segment.time for segment in segments)


def _step_rows(run: Run) -> Iterator[StepRow]:
    seen: set[tuple[str, str]] = set()
    for step in run.steps:
        name, usage = model_of(step) if step.kind == "llm" else str(step.name), step.usage
        served = step.served_from is not None
        yield StepRow(
            step.number,
            step.kind,
            name,
            str(step.status),
            _error_type(step),
            _bounded(step.duration_ms),
            _bounded(step.first_token_ms),
            len(step.attempts),
            _bounded(usage.input_tokens),
            _bounded(usage.output_tokens),
            _bounded(usage.cache_read_tokens),
            _bounded(step.cost_usd),
            int(step.estimated),
            int(served),
            int(not served and (step.kind, name) not in seen),
        )
        if not served:
            seen.add((step.kind, name))


def _error_type(step: Step) -> str | None:
    if step.estimated:
        last = step.attempts[-1].error if step.attempts else None
        reason = next((note.attrs.get("reason") for note in step.notes if note.type == "degrade.used"), None)
        return str(last.type if last else reason or "Error")
    if failure_of(step) is None:
        return None
    return str(step.error.type) if step.error else REPORTED_FAILURE


def _error_rows(run: Run, rows: Sequence[StepRow]) -> Iterator[ErrorRow]:
    failures: dict[tuple[str, str, str], int] = {}
    waits: dict[tuple[str, str, str], list[float | None]] = {}
    for step, row in zip(run.steps, rows, strict=True):
        if row.served:
            continue
        if row.error_type:
            key = (row.kind, row.name, row.error_type)
            failures[key] = failures.get(key, 0) + 1
        for error_type, wait_ms in _retries(step):
            waits.setdefault((row.kind, row.name, error_type), []).append(wait_ms)
    for key in failures | waits:
        yield ErrorRow(
            *key, failures.get(key, 0), len(waits.get(key, ())), _bounded(total(waits.get(key, ())))
        )


def _retries(step: Step) -> Iterator[tuple[str, float | None]]:
    """Why each retry was made, and the wait before it: as a policy planned it, or else as it was seen."""
    planned = [note.metrics.get("backoff_ms") for note in step.notes if note.type == "retry.scheduled"]
    for index, (failed, retry) in enumerate(pairwise(step.attempts)):
        if len(planned) == len(step.attempts) - 1:
            wait_ms = planned[index]
        else:
            wait_ms = failed.ended_at and retry.started_at and (retry.started_at - failed.ended_at) * 1000
        yield str(failed.error.type if failed.error else failed.status), wait_ms


def _score_rows(run: Run) -> Iterator[ScoreRow]:
    numbers = {step.id: step.number for step in run.steps}
    for number, score in enumerate(run.scores, 1):
        given = score.value
        value = float(given) if isinstance(given, int | float) and abs(given) <= sys.float_info.max else None
        label = None if value is not None or given is None else as_text(given)
        comment = None if score.comment is None else as_text(score.comment)
        yield ScoreRow(number, str(score.name), value, label, comment, numbers.get(score.span_id or ""))


def _labels(
    run: Run, diagnosis: Diagnosis | None, steps: Sequence[StepRow], errors: Sequence[ErrorRow]
) -> list[Label]:
    findings = {finding.kind for finding in diagnosis.findings} if diagnosis else set()
    prompts = [step.prompt for step in run.steps if step.prompt]
    notes = {note.type for note in run.notes}
    stops = [run.reason, *(note.attrs.get("reason") for note in run.notes if note.type == "agent.stopped")]
    implied = {
        "score": bool(run.scores),
        "retry.scheduled": any(error.retries for error in errors),
        "degrade.used": any(step.fallback for step in steps),
        "turn_limit": "turn_limit" in stops or "turn_limit" in findings,
    }
    # As in statistics, a fork did not call what it was served. A rehearsal is served everything.
    called = [step for step in steps if not step.served or run.origin in REHEARSALS]
    by_kind = {
        "tag": run.tags,
        "finding": findings,
        "tool": [step.name for step in called if step.kind == "tool"],
        "model": [step.name for step in called if step.kind == "llm"],
        "error": [*(error.type for error in errors), run.error and str(run.error.type)],
        "commit": [str(run.attrs.get("git_commit") or "")[:12]],
        "prompt": [prompt.prompt_hash for prompt in prompts],
        "schema": [prompt.schema_hash for prompt in prompts],
        "note": notes.union(note for note, holds in implied.items() if holds),
    }
    labels = {Label(kind, value) for kind, values in by_kind.items() for value in set(values) if value}
    labels.update(step_error_label(error.name, error.type) for error in errors)
    labels.update(metadata_label(k, v) for k, v in run.metadata.items() if not isinstance(v, dict | list))
    return sorted(labels)


def _spent(steps: Sequence[StepRow], column: str) -> Any:
    """A step that was served from a recording used nothing, which is known and is 0."""
    known = [(step, value) for step in steps if (value := getattr(step, column)) is not None]
    performed = total(value for step, value in known if not step.served)
    return (
        0
        if known and all(step.served or step.kind == "tool" for step in steps) and not performed
        else performed
    )


def _bounded(figure: Any) -> Any:
    """Other tools' files can hold figures that no column does, and that would swamp every sum."""
    return figure if figure is not None and 0 <= figure < _LARGEST else None

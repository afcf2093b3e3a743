"""Stored evaluations. Each is derived from its trials' runs, and nothing else is kept of it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.evals.figures import summarize
from backtrail.evals.model import REPORT_VERSION, CaseResult, Evaluation, Heading, Trial
from backtrail.store.base import RunQuery, RunSummary
from backtrail.workspace import RunNotFoundError, Workspace


class Outcome(msgspec.Struct):
    """A trial's `metadata["eval"]`. It is written last, so a trial that was cut short has none."""

    heading: Heading
    case: CaseResult
    trial: Trial


def trial_metadata(heading: Heading, case: CaseResult, trial: Trial) -> dict[str, Any]:
    """The plain keys are for filters, such as `diff experiment:A experiment:B`."""
    return {
        "evaluation": heading.id,
        "experiment": heading.name,
        "case": case.id,
        "eval": Outcome(heading, case, trial),
    }


def list_evaluations(workspace: Workspace, **metadata: str) -> list[Evaluation]:
    """Newest first."""
    summaries = workspace.summaries(RunQuery(origin="eval", metadata=dict(metadata), limit=None))
    return sorted(_evaluations(summaries), key=lambda evaluation: -evaluation.started_at)


def load_evaluation(workspace: Workspace, ref: str, *, other_than: str | None = None) -> Evaluation:
    """The evaluation with the id `ref`, or the latest of that name, or for `last` the latest of all."""
    if ref == "last":
        found = list_evaluations(workspace)
    else:
        found = list_evaluations(workspace, evaluation=ref) or list_evaluations(workspace, experiment=ref)
    if not (found := [evaluation for evaluation in found if evaluation.id != other_than]):
        raise RunNotFoundError(
            f"No evaluation or report matches {ref}. List them with `backtrail eval --list`."
        )
    return next((evaluation for evaluation in found if evaluation.complete), found[0])


def load_baseline(workspace: Workspace, ref: str, *, other_than: str | None) -> Evaluation:
    """A stored evaluation, or a saved JSON report."""
    if not os.path.isfile(ref):
        return load_evaluation(workspace, ref, other_than=other_than)
    try:
        report = json.loads(Path(ref).read_bytes())
        if isinstance(report, dict) and report.get("version", 0) > REPORT_VERSION:
            raise BacktrailError(f"{ref} was written by a later release. Upgrade Backtrail to read it.")
        return msgspec.convert(report, Evaluation)
    except (ValueError, TypeError, RecursionError) as error:
        raise BacktrailError(f"{ref} is not a report that `backtrail eval --report` wrote: {error}") from None


def baseline_of(workspace: Workspace, evaluation: Evaluation) -> Evaluation | None:
    """The stored baseline that it named, or else the previous evaluation of the same agent and cases."""
    earlier = [other for other in list_evaluations(workspace) if other.started_at < evaluation.started_at]
    named = [other for other in earlier if other.id == evaluation.baseline_id]
    setup = (evaluation.agent, evaluation.source)
    return next(iter(named or [e for e in earlier if e.complete and (e.agent, e.source) == setup]), None)


def _evaluations(summaries: Iterable[RunSummary]) -> list[Evaluation]:
    headings: dict[str, Heading] = {}
    cases: dict[str, dict[int, CaseResult]] = {}
    for summary in summaries:
        try:
            outcome = msgspec.convert(summary.metadata.get("eval"), Outcome)
        except msgspec.ValidationError:
            continue
        heading, trial = headings.setdefault(outcome.heading.id, outcome.heading), outcome.trial
        # The store's figures follow today's prices.
        trial.run, trial.cost_usd, trial.unpriced_steps = summary.id, summary.cost_usd, summary.unpriced_steps
        case = cases.setdefault(heading.id, {}).setdefault(outcome.case.position, outcome.case)
        if all(other.number != trial.number for other in case.trials):
            case.trials.append(trial)
    return [summarize(heading, cases[id].values()) for id, heading in headings.items()]

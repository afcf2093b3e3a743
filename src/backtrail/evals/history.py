"""Stored evaluations. Each is derived from its trials' runs, and nothing else is kept of it."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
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


def load_evaluation(
    workspace: Workspace, ref: str, *, suits: Callable[[Heading], bool] = lambda _: True
) -> Evaluation:
    """The evaluation with the id `ref`, or the latest of that name, or for `last` the latest of all."""
    filters = [{}] if ref == "last" else [{"evaluation": ref}, {"experiment": ref}]
    for metadata in filters:
        if found := _latest(workspace, RunQuery(metadata=metadata), suits):
            return found
    raise RunNotFoundError(f"No evaluation or report matches {ref}. List them with `backtrail eval --list`.")


def load_baseline(workspace: Workspace, ref: str, *, source: str, other_than: str | None) -> Evaluation:
    """A saved JSON report, or a stored evaluation. `last` is that of the cases in `source`, if any is."""
    if os.path.isfile(ref):
        return _read_report(ref)
    if ref == "last" and (
        found := _latest(workspace, RunQuery(), lambda it: it.source == source and it.id != other_than)
    ):
        return found
    return load_evaluation(workspace, ref, suits=lambda heading: heading.id != other_than)


def baseline_of(workspace: Workspace, evaluation: Evaluation) -> Evaluation | None:
    """The stored baseline that it named, or else the previous evaluation of the same agent and cases."""
    if evaluation.baseline_id and (named := list_evaluations(workspace, evaluation=evaluation.baseline_id)):
        return named[0]
    setup, earlier = (evaluation.agent, evaluation.source), RunQuery(until=evaluation.started_at)
    found = _latest(workspace, earlier, lambda heading: (heading.agent, heading.source) == setup)
    return found if found and found.complete else None


def _latest(workspace: Workspace, query: RunQuery, suits: Callable[[Heading], bool]) -> Evaluation | None:
    """A complete one, if any is. The trials of older evaluations are not read."""
    query.origin, query.limit = "eval", 1
    seen, incomplete = set(), None
    while page := workspace.summaries(query):
        for heading in (outcome.heading for outcome in _outcomes(page)):
            if heading.id not in seen and suits(heading):
                seen.add(heading.id)
                for found in list_evaluations(workspace, evaluation=heading.id):
                    if found.complete:
                        return found
                    incomplete = incomplete or found
        query.offset += len(page)
        query.limit = query.offset * 4
    return incomplete


def _read_report(file: str) -> Evaluation:
    try:
        report = json.loads(Path(file).read_bytes())
        if isinstance(report, dict) and report.get("version", 0) > REPORT_VERSION:
            raise BacktrailError(f"{file} was written by a later release. Upgrade Backtrail to read it.")
        return msgspec.convert(report, Evaluation)
    except (ValueError, TypeError, RecursionError) as error:
        raise BacktrailError(
            f"{file} is not a report that `backtrail eval --report` wrote: {error}"
        ) from None


def _outcomes(summaries: Iterable[RunSummary]) -> Iterator[Outcome]:
    for summary in summaries:
        try:
            outcome = msgspec.convert(summary.metadata.get("eval"), Outcome)
        except msgspec.ValidationError:
            continue
        trial = outcome.trial
        # The store's figures follow today's prices.
        trial.run, trial.cost_usd, trial.unpriced_steps = summary.id, summary.cost_usd, summary.unpriced_steps
        yield outcome


def _evaluations(summaries: Iterable[RunSummary]) -> list[Evaluation]:
    headings: dict[str, Heading] = {}
    cases: defaultdict[str, dict[int, CaseResult]] = defaultdict(dict)
    counted: set[tuple[str, int, int]] = set()
    for outcome in _outcomes(summaries):
        heading = headings.setdefault(outcome.heading.id, outcome.heading)
        case = cases[heading.id].setdefault(outcome.case.position, outcome.case)
        if (trial := (heading.id, case.position, outcome.trial.number)) not in counted:
            counted.add(trial)
            case.trials.append(outcome.trial)
    return [summarize(heading, cases[id].values()) for id, heading in headings.items()]

"""Evaluations: their cases by trials, and the change from the baseline."""

from starlette.responses import Response

from backtrail.evals.comparison import compare
from backtrail.evals.history import baseline_of, list_evaluations, load_evaluation
from backtrail.evals.model import CLASSES
from backtrail.web.pages.runs import PAGE_SIZE
from backtrail.web.visit import Visit

_CASES_PER_PAGE = 200


def listing(visit: Visit) -> Response:
    return visit.page("evaluations.html", **visit.paged(list_evaluations(visit.workspace), PAGE_SIZE))


def report(visit: Visit) -> Response:
    evaluation = load_evaluation(visit.workspace, visit.request.path_params["evaluation"])
    baseline = baseline_of(visit.workspace, evaluation)
    comparison = compare(baseline, evaluation) if baseline else None
    changes = {change.id: change for change in (*comparison.worse, *comparison.better)} if comparison else {}
    worst_first = sorted(evaluation.results, key=lambda case: case.passes / max(len(case.trials), 1))
    return visit.page(
        "evaluation.html",
        evaluation=evaluation,
        baseline=baseline,
        comparison=comparison,
        changes=changes,
        classes=CLASSES,
        **visit.paged(worst_first, _CASES_PER_PAGE),
    )

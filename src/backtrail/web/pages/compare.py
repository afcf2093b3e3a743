"""Two runs side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from starlette.responses import RedirectResponse, Response

from backtrail.analysis.diff.runs import StepDiff, diff_runs
from backtrail.analysis.diff.words import Change, abridged, diff_words
from backtrail.errors import BacktrailError
from backtrail.store.base import RunQuery
from backtrail.web.links import url
from backtrail.web.visit import Visit

_CANDIDATES = 20
_LINES_PER_PAGE = 200
_CONTEXT_STEPS = 3


def two_runs(visit: Visit) -> Response:
    if ticked := visit.request.query_params.getlist("run"):
        if len(ticked) > 2:
            raise BacktrailError(f"Tick two runs to compare, not {len(ticked)}.")
        # A list has the newest first, and the older run is the baseline.
        return RedirectResponse(url("/compare", **dict(zip("ab", reversed(ticked), strict=False))), 303)
    if "a" not in visit.query:
        raise BacktrailError("Tick two runs in the list, or open a run and choose Compare.")
    a = visit.open(visit.query["a"])
    if "b" not in visit.query:
        alike = visit.workspace.summaries(RunQuery(name=a.run.name, limit=_CANDIDATES))
        return visit.page("choose.html", a=a, candidates=[run for run in alike if run.id != a.run.id])
    b = visit.open(visit.query["b"])
    diff = diff_runs(a.run, b.run, (a.diagnosis.findings, b.diagnosis.findings))
    return visit.page(
        "compare.html",
        a=a,
        b=b,
        diff=diff,
        setup=[Change(each.name, diff_words(each.a or "", each.b or "")) for each in diff.setup],
        states=Counter(step.state for step in diff.steps),
        abridged=abridged,
        **visit.paged(list(_lines(diff.steps)), _LINES_PER_PAGE),
    )


def _lines(steps: Sequence[StepDiff]) -> Iterator[StepDiff | int]:
    """The steps, with a count in place of the middle of each long stretch of equal ones."""
    for is_same, group in groupby(steps, key=lambda step: step.state == "same"):
        stretch = list(group)
        if is_same and (left_out := len(stretch) - 2 * _CONTEXT_STEPS) > 1:
            yield from stretch[:_CONTEXT_STEPS]
            yield left_out
            yield from stretch[-_CONTEXT_STEPS:]
        else:
            yield from stretch

"""The lists of runs and of sessions."""

from typing import get_args

from starlette.responses import Response

from backtrail.analysis.diagnosis.kinds import KINDS
from backtrail.model.run import Origin, RunStatus
from backtrail.store.base import RunQuery
from backtrail.web.filters import filters_in, read_filters
from backtrail.web.visit import Visit
from backtrail.workspace.search import Hit

PAGE_SIZE = 50
INDEXING_S = 0.3
"""How long a page waits for new runs to be indexed."""
_CHOICES = {"status": get_args(RunStatus), "finding": tuple(KINDS), "origin": get_args(Origin)}


def listing(visit: Visit) -> Response:
    found = find_runs(visit, _page_query(visit))
    return visit.page(
        "runs.html",
        found=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        filters=filters_in(visit.query),
        choices=_CHOICES,
    )


def sessions(visit: Visit) -> Response:
    found = visit.workspace.sessions(_page_query(visit), within_s=INDEXING_S)
    return visit.page(
        "sessions.html",
        sessions=found[:PAGE_SIZE],
        has_more=len(found) > PAGE_SIZE,
        filters=filters_in(visit.query),
    )


def find_runs(visit: Visit, query: RunQuery) -> list[Hit]:
    if text := visit.query.get("q"):
        return visit.workspace.search(text, query)
    return [Hit(summary, []) for summary in visit.workspace.summaries(query)]


def _page_query(visit: Visit) -> RunQuery:
    """One more than a page, which tells whether another follows."""
    return read_filters(visit.query, limit=PAGE_SIZE + 1, offset=(visit.page_number - 1) * PAGE_SIZE)

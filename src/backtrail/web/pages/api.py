"""Runs as JSON, in the shapes that `--json` prints."""

from starlette.responses import Response

from backtrail.analysis.views import run_view, step_detail, summary_view
from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps
from backtrail.model.numbering import numbered_step
from backtrail.web.filters import read_filters
from backtrail.web.pages.runs import PAGE_SIZE, find_runs
from backtrail.web.panes import whole_number
from backtrail.web.visit import Visit

_MAX_LIMIT = 1000


def runs(visit: Visit) -> Response:
    limit, offset = whole_number(visit.query, "limit", PAGE_SIZE), whole_number(visit.query, "offset")
    if not 0 < limit <= _MAX_LIMIT:
        raise BacktrailError(f"limit must be from 1 to {_MAX_LIMIT}. Use offset for more.")
    found = find_runs(visit, read_filters(visit.query, limit=limit, offset=offset))
    return _json([summary_view(hit.run) for hit in found])


def run(visit: Visit) -> Response:
    opened = visit.cache.open(visit.run_id)
    return _json(run_view(opened.run) | {"health": opened.diagnosis.health, "diagnosis": opened.diagnosis})


def step(visit: Visit) -> Response:
    return _json(
        step_detail(numbered_step(visit.cache.open(visit.run_id).run, visit.request.path_params["step"]))
    )


def _json(value: object) -> Response:
    return Response(dumps(value), media_type="application/json")

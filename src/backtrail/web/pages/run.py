"""The views of one run, the parts of them that the browser fetches as it needs them, and its scores."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from backtrail.analysis.context import rewrites
from backtrail.analysis.diff.requests import compare_requests
from backtrail.errors import BacktrailError
from backtrail.model.formatting import short_id
from backtrail.web import experiments as tried
from backtrail.web.export import as_file
from backtrail.web.links import RunLinks, run_url
from backtrail.web.opened import OpenedRun
from backtrail.web.panes import choose_pane, whole_number
from backtrail.web.visit import Visit

_ENTRIES_PER_PAGE = 300
_VIEWS = ("conversation", "context", "experiments")
_VERSION_HEADER = "backtrail-version"
"""What an open page has, when it asks whether there is more."""


def trace(visit: Visit) -> Response:
    run_id, shown = visit.run_id, visit.request.headers.get(_VERSION_HEADER)
    if shown and shown == visit.cache.version(run_id):
        return Response(status_code=204)
    opened = visit.cache.open(run_id, visit.language, may_preview=shown is None)
    pane = choose_pane(opened, {} if opened.unread_events else visit.query)
    return _page(visit, "run.html", opened, view="trace", pane=pane)


def conversation(visit: Visit) -> Response:
    opened = visit.open()
    return _page(
        visit, "run.html", opened, view="conversation", **visit.paged(opened.entries, _ENTRIES_PER_PAGE)
    )


def context(visit: Visit) -> Response:
    opened = visit.open()
    numbers = [step.number for step in opened.run.steps if step.prompt]
    diff = None
    if len(numbers) > 1:
        telling = next((step for _, step in rewrites(opened.turns)), numbers[-1])
        second = whole_number(visit.query, "b", telling)
        before = max((number for number in numbers if number < second), default=second)
        diff = compare_requests(opened.run, whole_number(visit.query, "a", before), second)
    return _page(visit, "run.html", opened, view="context", diff=diff, numbers=numbers)


def experiments(visit: Visit) -> Response:
    opened = visit.open()
    return _page(
        visit,
        "run.html",
        opened,
        view="experiments",
        family=tried.family_of(visit.workspace, opened),
        bisect=tried.bisect_of(opened.run),
        chaos=tried.chaos_of(opened.run),
    )


def download(visit: Visit) -> Response:
    opened = visit.open()
    headers = {"content-disposition": f'attachment; filename="backtrail-{short_id(opened.run.id)}.html"'}
    return Response(as_file(opened, visit.language), headers=headers, media_type="text/html")


def part(visit: Visit) -> Response:
    opened, query = visit.open(), visit.query
    match visit.request.path_params["part"]:
        case "pane":
            return _page(visit, "part.html", opened, part="pane", pane=choose_pane(opened, query))
        case "rows":
            return _page(visit, "part.html", opened, part="rows", chunk=whole_number(query, "chunk"))
        case "messages" if (pool := whole_number(query, "pool")) < len(opened.pools):
            chunk = whole_number(query, "chunk")
            return _page(visit, "part.html", opened, part="messages", pool=opened.pools[pool], chunk=chunk)
    raise BacktrailError("This run has no such part.")


def score(visit: Visit) -> Response:
    """What a person says of a run or a step. The server's guard has refused other sites by now."""
    opened, form = visit.open(), visit.form
    step = opened.step(whole_number(form, "step"))
    if "step" in form and step is None:
        raise BacktrailError(f"This run has no step {form['step']}.")
    said = _score(form, is_of_step=step is not None)
    visit.workspace.annotate(opened.run.id, "score", said, span_id=step.id if step else None)
    view = form["view"] if form.get("view") in _VIEWS else ""
    place = {"step": step.number} if step else {"row": "run"} if "note" in form else {}
    return RedirectResponse(run_url(opened.run.id, view, **place), 303)


def _score(form: dict[str, str], *, is_of_step: bool) -> dict[str, Any]:
    match form:
        case {"review": "good" | "bad" as review} if not is_of_step:
            return {"name": "review", "value": review == "good"}
        case {"at_fault": "yes" | "no" as answer} if is_of_step:
            return {"name": "at_fault", "value": answer == "yes"}
        case {"note": note} if note.strip():
            return {"name": "note", "comment": note.strip().replace("\r\n", "\n")}
    raise BacktrailError("A score needs a review of the run, a step that is at fault, or a note.")


def _page(visit: Visit, template: str, opened: OpenedRun, /, **values: Any) -> Response:
    return visit.page(template, opened=opened, links=RunLinks(opened.run.id, exported=False), **values)

"""What a person says of a run or a step. The server's guard has refused other sites by now."""

from typing import Any

from starlette.responses import RedirectResponse, Response

from backtrail.errors import BacktrailError
from backtrail.web.links import run_url
from backtrail.web.panes import whole_number
from backtrail.web.visit import Visit

_VIEWS = ("conversation", "context", "experiments")


def add(visit: Visit) -> Response:
    opened, form = visit.cache.open(visit.run_id), visit.form
    step = opened.step(whole_number(form, "step"))
    if "step" in form and step is None:
        raise BacktrailError(f"This run has no step {form['step']}.")
    score = _score(form, is_of_step=step is not None)
    visit.workspace.annotate(opened.run.id, "score", score, span_id=step.id if step else None)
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

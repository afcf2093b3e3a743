"""The tools. Their docstrings and field descriptions are what the assistant reads."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Any

from msgspec import to_builtins
from pydantic import BaseModel, ConfigDict, Field

from backtrail.analysis import views
from backtrail.analysis.diff.runs import diff_runs
from backtrail.analysis.diff.words import Change, abridged
from backtrail.analysis.transcript import transcript
from backtrail.errors import BacktrailError
from backtrail.jsontext import as_text
from backtrail.mcp.answers import PIECE_CHARS, brief, page, whole
from backtrail.model.findings import Health
from backtrail.model.formatting import excerpt
from backtrail.model.moments import parse_moment
from backtrail.model.numbering import numbered_step
from backtrail.model.run import Origin, Run, RunStatus, Step
from backtrail.store.base import RunQuery
from backtrail.workspace import RunNotFoundError, Workspace

RunRef = Annotated[str, Field(description="A run's id or its start, `last`, or `last~1`.")]
Offset = Annotated[int, Field(ge=0, le=2**31, description="As the previous page gave it.")]
Limit = Annotated[int, Field(ge=1, le=100)]
Moment = Annotated[str | None, Field(description="Such as `2h`, `7d`, `yesterday` or a date.")]

_is_ref = re.compile(r"[\w-]{1,64}|last~\d{1,9}", re.ASCII).fullmatch
_LISTED_STEP_FIELDS = "step kind name status duration_ms input_tokens output_tokens cost_usd injected"
_CONTENT_FIELDS = ("error", "output", "input", "attempt_log", "events", "params", "tools")
_CHANGE_MARKS = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


class Filters(BaseModel):
    """All that are given must hold."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    status: RunStatus | None = None
    health: Health | None = None
    finding: str | None = Field(default=None, description="A kind of finding, such as `loop`.")
    tool: str | None = None
    model: str | None = None
    tags: list[str] = []
    session_id: str | None = None
    user_id: str | None = None
    origin: Origin | None = None
    since: Moment = None
    until: Moment = None


class Tools:
    """Each public method is a tool."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def list_runs(self, filters: Filters | None = None, limit: Limit = 20, offset: Offset = 0) -> str:
        """List recorded agent runs, newest first, with status, health, tokens and cost."""
        summaries = self._workspace.summaries(_query(filters, limit, offset))
        return page(None, (brief(views.summary_view(run), 120) for run in summaries), offset, limit)

    def search_runs(
        self, text: str, filters: Filters | None = None, limit: Limit = 20, offset: Offset = 0
    ) -> str:
        """Find runs whose messages, tool calls or errors hold every word and "quoted phrase" of `text`."""
        rows = (
            _pick(views.summary_view(hit.run), "id name status health started_at")
            | {"matches": [_pick(to_builtins(snippet), "step field text") for snippet in hit.snippets]}
            for hit in self._workspace.search(text, _query(filters, limit, offset))
        )
        return page(None, map(brief, rows), offset, limit)

    def show_run(self, run: RunRef = "last", offset: Offset = 0) -> str:
        """Show a run's input, answer and totals, then one short line for each step."""
        found = self._run(run)
        outline = views.run_outline(found)
        del outline["spans"], outline["trace_id"]
        return page(outline, map(_step_line, islice(found.steps, offset, None)), offset)

    def show_step(
        self,
        step: Annotated[int, Field(description="The step's number, from 1.")],
        run: RunRef = "last",
        whole_request: Annotated[
            bool, Field(description="Of a model call: every message and tool sent, not only new messages.")
        ] = False,
        offset: Offset = 0,
    ) -> str:
        """Show one model call or tool call with nothing cut. A long field comes as pieces to be joined."""
        found = numbered_step(self._run(run), step)
        view = views.step_detail(found)
        if not whole_request:
            view |= {"input": views.step_view(found)["input"], "tools": None}
        if view["attempts"] < 2:
            del view["attempt_log"]
        content = {field: view.pop(field, None) for field in _CONTENT_FIELDS}
        return page(_without_false(view), islice(_pieces(content), offset, None), offset)

    def show_transcript(self, run: RunRef = "last", offset: Offset = 0) -> str:
        """Show a run's conversation: prompts, thoughts, actions and results. `show_step` has what is cut."""
        return page(None, (brief(entry, 1500) for entry in transcript(self._run(run))[offset:]), offset)

    def diagnose_run(self, run: RunRef = "last", offset: Offset = 0) -> str:
        """Say what went wrong in a run: its story, the likeliest steps, and findings with what to try."""
        found = self._run(run)
        diagnosis = self._workspace.diagnose(found)
        heading = {"id": found.id, "name": found.name, "status": found.status, "health": diagnosis.health}
        rows = [
            {"story": diagnosis.story},
            *({"suspect": suspect.reason, "step": suspect.step} for suspect in diagnosis.suspects[:5]),
            *diagnosis.findings,
        ]
        return page(heading, (brief(row, 2000) for row in rows[offset:]), offset)

    def diff_runs(self, a: RunRef, b: RunRef, offset: Offset = 0) -> str:
        """Compare two runs: setup, outcome, totals, and each step that differs, as [-removed-]{+added+}."""
        before, after = self._run(a), self._run(b)
        findings = self._workspace.diagnose(before).findings, self._workspace.diagnose(after).findings
        diff = diff_runs(before, after, findings)
        differing = [step for step in diff.steps if step.is_real]
        heading = {
            "a": diff.a,
            "b": diff.b,
            "whole_content": diff.whole_content,
            "same_steps": len(diff.steps) - len(differing),
            "differing_steps": len(differing),
        }
        overall = {
            "setup": diff.setup,
            "input": _changes(diff.input),
            "outcome": _changes(diff.outcome),
            "totals": [figure for figure in diff.totals if figure.change],
            "findings": [kind for kind in diff.findings if kind.a != kind.b],
        }
        rows = chain(
            ({name: part} for name, part in overall.items() if part),
            (to_builtins(step) | {"changes": _changes(step.changes)} for step in differing),
        )
        return page(heading, map(brief, islice(rows, offset, None)), offset)

    def _run(self, ref: str) -> Run:
        """Never a file: text in a run could talk the assistant into naming any path."""
        if not _is_ref(ref := ref.strip()):
            raise BacktrailError("Name a run by its id. A file must be stored first, by `backtrail import`.")
        try:
            return self._workspace.get(self._workspace.resolve(ref))
        except RunNotFoundError:
            raise BacktrailError(f"No run matches {ref}. `list_runs` gives the ids.") from None


def _query(filters: Filters | None, limit: int, offset: int) -> RunQuery:
    """One run more than is shown, which tells whether there is another page."""
    fields = (filters or Filters()).model_dump()
    for name in ("since", "until"):
        if fields[name] is not None:
            fields[name] = parse_moment(fields[name], datetime.now(), end=name == "until")
    return RunQuery(**fields, limit=limit + 1, offset=offset)


def _step_line(step: Step) -> str:
    view = views.step_view(step)
    line = _pick(view, _LISTED_STEP_FIELDS) | _pick(_without_false(view), "estimated inferred incomplete")
    if len(step.attempts) > 1:
        line["attempts"] = len(step.attempts)
    if step.error:
        line["error"] = excerpt(f"{step.error.type}: {step.error.message}")
    if step.reply:
        line["output"] = excerpt(step.reply.message.text)
        line["calls"] = [call.name for call in step.reply.message.tool_calls]
    else:
        line |= {side: excerpt(view[side]) for side in ("input", "output") if view[side] is not None}
    return brief(line)


def _pieces(content: dict[str, Any]) -> Iterator[str]:
    for field, value in content.items():
        if value is None or (field not in ("input", "output") and not value):
            continue
        if len(text := as_text(value)) <= PIECE_CHARS:
            yield whole({field: value})
            continue
        for start in range(0, len(text), PIECE_CHARS):
            yield whole({field: text[start : start + PIECE_CHARS], "from": start, "of": len(text)})


def _changes(changes: list[Change]) -> list[str]:
    return [
        f"{change.path}: " * bool(change.path)
        + "".join(_CHANGE_MARKS[piece.op].format(piece.text) for piece in abridged(change.words))
        for change in changes
    ]


def _pick(view: views.View, names: str) -> views.View:
    return {name: view[name] for name in names.split() if name in view}


def _without_false(view: views.View) -> views.View:
    return {name: value for name, value in view.items() if value is not False}

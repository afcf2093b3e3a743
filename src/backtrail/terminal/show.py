"""A whole run: its input, the waterfall, where time and money went, and its answer."""

from collections.abc import Iterator
from typing import Any

from backtrail.analysis.happenings import labels
from backtrail.analysis.timeline import retries, time_split, tool_totals
from backtrail.analysis.waterfall import error_line, waterfall
from backtrail.model import formatting
from backtrail.model.formatting import count
from backtrail.model.run import Run, Score, total
from backtrail.terminal.lines import joined, labelled, paragraphs, wrap
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.text import Line, in_full, marked, tone
from backtrail.terminal.waterfall import Waterfall

_INPUT_LENGTH = 1_200
_INPUT_LINES = 12
_TOOL_COLUMNS = (
    Column("tool", shrink_to=16),
    Column("calls", right=True),
    Column("retries", right=True, optional=1),
    Column("time", right=True),
    Column("slowest", right=True, optional=2),
    Column("cost", right=True, optional=1),
    Column("errors", shrink_to=24),
)


def run_lines(run: Run, width: int) -> Iterator[Line]:
    steps = Waterfall(run, waterfall(run), width).lines()
    return paragraphs(opening(run, width), steps, closing(run, width))


def name_line(run: Run) -> Line:
    short_id, name = formatting.short_id(run.id), formatting.excerpt(run.name)
    return joined(
        [marked(short_id, "id"), marked(name, "heading"), marked(run.status, tone(run.status))], "  "
    )


def title(run: Run, width: int) -> Iterator[Line]:
    """Which run this is, and where it came from."""
    yield from wrap(name_line(run), width)
    for facts in filter(None, (" · ".join(_about(run)), " · ".join(_conditions(run)))):
        yield from wrap(marked(facts, "muted"), width)


def opening(run: Run, width: int) -> Iterator[Line]:
    return paragraphs(title(run, width), labelled([("Input", _input(run.input) or _nothing(run))], width))


def closing(run: Run, width: int) -> Iterator[Line]:
    totals = [
        ("Time", marked(_time(run))),
        ("Calls", marked(_calls(run))),
        ("Tokens", marked(_tokens(run))),
        ("Cost", marked(_cost(run))),
        ("Scores", marked("\n".join(map(_score, run.scores)))),
        ("Dropped", marked(_dropped(run), "warn")),
        ("Replay", _replay(run)),
    ]
    outcome = [
        ("Ended", marked(run.reason or "", tone(run.status)) if run.status not in ("ok", "degraded") else []),
        ("Error", marked(error_line(run.error), "bad")),
        ("Answer", _nothing(run) if run.answer in (None, "") else marked(in_full(run.answer))),
    ]
    return paragraphs(
        Listing(_TOOL_COLUMNS, _tool_rows(run)).lines(width),
        labelled(totals, width),
        labelled(outcome, width),
    )


def _point_of_fork(run: Run) -> str:
    match run.attrs.get("fork"):
        case {"at": at, "edit": dict(edit)}:
            changes = ", ".join(f"{name} {formatting.excerpt(value, 40)}" for name, value in edit.items())
            return f" at step {at}" + f": {changes}" * bool(changes)
    return ""


def _about(run: Run) -> Iterator[str]:
    if run.started_at is not None:
        yield formatting.local_time(run.started_at)
    if run.parent_run_id:
        yield f"{run.origin} of {formatting.short_id(run.parent_run_id)}{_point_of_fork(run)}"
    elif run.origin != "recorded":
        yield " from ".join(filter(None, (run.origin, run.attrs.get("source_format"))))
    named = {"tags": ", ".join(run.tags), "session": run.session_id, "user": run.user_id}
    yield from (f"{name} {value}" for name, value in named.items() if value)
    if run.metadata:
        yield labels(run.metadata)


def _conditions(run: Run) -> Iterator[str]:
    if (content := run.attrs.get("content", "full")) != "full":
        yield "recorded with previews only" if content == "preview" else "recorded without content"
    if faults := run.attrs.get("faults"):
        yield f"injected faults {' '.join(map(str, faults)) if isinstance(faults, list) else faults}"
    if (seed := run.attrs.get("seed")) is not None:
        yield f"seed {seed}"


def _nothing(run: Run) -> Line:
    absent = "none yet" if run.status == "running" else "none"
    return [("not recorded" if run.attrs.get("content") == "none" else absent, "muted")]


def _input(value: Any) -> Line:
    """An agent's only argument reads best alone. A long input is cut, so that the steps stay in sight."""
    if isinstance(value, dict) and len(value) == 1 and isinstance(only := next(iter(value.values())), str):
        value = only
    if value in (None, "", {}):
        return []
    text = in_full(value).strip()
    shown = "\n".join(text[:_INPUT_LENGTH].split("\n")[:_INPUT_LINES])
    rest = f"… and {count(len(text) - len(shown), 'more character')} in --json" if shown != text else ""
    return [*marked(shown), (rest, "muted")]


def _tool_rows(run: Run) -> Iterator[list[Cell]]:
    """A row for each tool, and one more for each further type of error."""
    timed = run.started_at is not None
    for tool in tool_totals(run):
        cells: list[Cell] = [
            marked(tool.name, "tool"),
            f"{tool.calls:,}",
            f"{tool.retries:,}" if tool.retries else "",
            formatting.duration(tool.total_ms) if timed else "",
            formatting.duration(tool.slowest_ms) if timed else "",
            "" if tool.cost_usd is None else formatting.cost(tool.cost_usd),
        ]
        for error in [f"{times:,} {kind}" for kind, times in tool.errors.items()] or [""]:
            yield [*cells, marked(error, "bad")]
            cells = [""] * len(cells)


def _time(run: Run) -> str:
    split = time_split(run)
    if not split.total_ms:
        return formatting.duration(split.total_ms)
    parts = {"model": split.model_ms, "tools": split.tool_ms, "other": split.other_ms}
    shares = [
        f"{name} {formatting.duration(ms)}" + (f" ({formatting.percent(ms / split.total_ms)})" if ms else "")
        for name, ms in parts.items()
        if ms != 0
    ]
    return (
        f"{formatting.duration(split.total_ms)}{' so far' * (run.status == 'running')}: {', '.join(shares)}"
    )


def _calls(run: Run) -> str:
    parts = [count(len(run.llm_steps), "model call"), count(len(run.tool_steps), "tool call")]
    if retried := retries(run.steps):
        parts.append(count(retried, "retry", "retries"))
    if injected := sum(bool(attempt.injected) for step in run.steps for attempt in step.attempts):
        parts.append(count(injected, "injected fault"))
    if served := sum(bool(step.served_from) for step in run.steps):
        parts.append(f"{served:,} served from {formatting.short_id(run.parent_run_id or 'a run')}")
    return ", ".join(parts)


def _tokens(run: Run) -> str:
    steps = run.llm_steps
    if run.input_tokens is None and run.output_tokens is None:
        text = formatting.UNKNOWN * bool(steps)
    else:
        cached = total(step.usage.cache_read_tokens for step in steps)
        thought = total(step.usage.reasoning_tokens for step in steps)
        text = f"{formatting.tokens(run.input_tokens)} in" + f" ({formatting.tokens(cached)} cached)" * bool(
            cached
        )
        text += f", {formatting.tokens(run.output_tokens)} out"
        text += f" ({formatting.tokens(thought)} reasoning)" * bool(thought)
        if silent := sum(step.status == "ok" and step.usage.input_tokens is None for step in steps):
            text += f"; not reported for {count(silent, 'call')}"
    if guessed := total(step.estimated_input_tokens for step in steps):
        text += f"; an estimated {formatting.tokens(guessed)} in calls that did not finish"
    return text


def _cost(run: Run) -> str:
    if run.cost_usd is None and not run.llm_steps:
        return ""
    text = formatting.cost(run.cost_usd)
    if served := total(step.cost_usd for step in run.steps if step.served_from):
        text += f", of which {formatting.cost(served)} was served and not spent again"
    if not (unpriced := run.unpriced_steps):
        return text
    models = formatting.excerpt(", ".join(dict.fromkeys(step.name for step in unpriced)))
    bound = "" if run.cost_usd is None else "at least "
    return f"{bound}{text}: {count(len(unpriced), 'call')} unpriced ({models})"


def _score(score: Score) -> str:
    return f"{score.name} = {formatting.excerpt(score.value)}" + (
        f" ({score.comment})" if score.comment else ""
    )


def _dropped(run: Run) -> str:
    dropped = run.attrs.get("dropped_attributes")
    return f"the sender dropped {count(dropped, 'attribute')}" if isinstance(dropped, int) and dropped else ""


def _replay(run: Run) -> Line:
    if run.obstacles:
        return [("no. ", "warn"), *marked("\n".join(obstacle.message for obstacle in run.obstacles))]
    return [("not until the run ends", "muted")] if run.status == "running" else [("yes", "good")]

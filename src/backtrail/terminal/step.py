"""One step in full."""

from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, takewhile

from backtrail.analysis.happenings import labels
from backtrail.analysis.transcript import entries_of
from backtrail.analysis.waterfall import Row, marks_of, waterfall
from backtrail.model import formatting
from backtrail.model.formatting import count
from backtrail.model.messages import Prompt
from backtrail.model.run import Run, Step
from backtrail.terminal.lines import cut, joined, labelled, paragraphs, wrap
from backtrail.terminal.text import Line, in_full, marked
from backtrail.terminal.transcript import entry_lines
from backtrail.terminal.waterfall import Waterfall, mark_lines, status_line


def step_lines(run: Run, step: Step, width: int) -> Iterator[Line]:
    heading = [
        marked(f"Step {step.number} of {len(run.steps)} in {formatting.short_id(run.id)}", "muted"),
        marked(formatting.excerpt(step.name), step.kind),
        status_line(run, step.status, inferred=step.inferred),
        joined(mark_lines(marks_of(step))),
    ]
    facts = [(label, marked(text)) for label, text in _facts(run, step)]
    return paragraphs(
        wrap(joined(heading, "  "), width),
        labelled(facts, width),
        Waterfall(run, _inside(run, step), width).lines(),
        *_content(run, step, width),
        _error(step, width),
    )


def _facts(run: Run, step: Step) -> Iterator[tuple[str, str]]:
    started = "" if step.started_at is None else f", from {formatting.local_time(step.started_at)}"
    first = (
        ""
        if step.first_token_ms is None
        else f"; first token after {formatting.duration(step.first_token_ms)}"
    )
    yield "Time", formatting.duration(step.duration_ms) + started + first
    yield "Code", "  ".join(str(part) for part in (step.code, step.attrs.get("source")) if part)
    yield "Asked by", f"step {step.requested_by}" if step.requested_by else ""
    yield "Inferred", "from the model's traffic: the tool was not watched as it ran" * step.inferred
    yield (
        "Served",
        f"from {formatting.short_id(run.parent_run_id or 'a run')}, not performed" * bool(step.served_from),
    )
    if step.kind == "llm":
        yield "Tokens", _tokens(step)
    if step.kind == "llm" or step.cost_usd is not None:
        yield "Cost", formatting.cost(step.cost_usd)
    if prompt := step.prompt:
        yield "Params", labels(prompt.params)
        yield "Hashes", labels({"prompt": prompt.prompt_hash, "schemas": prompt.schema_hash})
    if isinstance(attributes := step.attrs.get("attributes"), dict):
        yield "Labels", "\n".join(labels({key: value}) for key, value in attributes.items())
    if dropped := step.attrs.get("dropped_attributes"):
        yield "Dropped", f"{dropped} of its attributes, by the sender"


def _tokens(step: Step) -> str:
    usage = step.usage
    if step.estimated_input_tokens is not None:
        return f"about {step.estimated_input_tokens:,} in, an estimate from the size of the request"
    amounts = {
        "in": usage.input_tokens,
        "out": usage.output_tokens,
        "read from the cache": usage.cache_read_tokens or None,
        "written to the cache": usage.cache_write_tokens or None,
        "reasoning": usage.reasoning_tokens or None,
    }
    known = [f"{amount:,} {name}" for name, amount in amounts.items() if amount is not None]
    return ", ".join(known) or formatting.UNKNOWN


def _inside(run: Run, step: Step) -> list[Row]:
    """The step's row with its attempts, notes and inner calls, if it has any."""
    own, *later = dropwhile(lambda row: row.id != step.id, waterfall(run))
    rows = [own, *takewhile(lambda row: row.depth > own.depth, later)]
    top = own.depth
    for row in rows:
        row.depth -= top
    own.detail = ""
    return rows if len(rows) > 1 else []


def _section(name: str, aside: str, body: Iterable[Line], width: int) -> Iterator[Line]:
    return chain(wrap(joined([[(name, "heading")], marked(aside, "muted")], "  "), width), body)


def _value(name: str, value: object, width: int) -> Iterator[Line]:
    return _section(name, "", wrap(marked(in_full(value)) or [("(empty)", "muted")], width), width)


def _content(run: Run, step: Step, width: int) -> list[Iterable[Line]]:
    if run.attrs.get("content") == "none":
        return [_section("Content", "not recorded", (), width)]
    given = _request(step.prompt, width) if step.prompt else [_value("Arguments", step.input, width)]
    return [*given, _outcome(step, width)]


def _request(prompt: Prompt, width: int) -> Iterator[Iterator[Line]]:
    if prompt.tools:
        offered = (
            cut(
                joined(
                    [
                        marked(formatting.excerpt(tool.name), "tool"),
                        marked(formatting.excerpt(tool.description, width), "muted"),
                    ],
                    "  ",
                ),
                width,
            )
            for tool in prompt.tools
        )
        yield _section("Tools offered", "", offered, width)
    size = f"{count(len(prompt.messages), 'message')}, {len(prompt.new_messages):,} new"
    size += f"; {count(prompt.size, 'character')}"
    entries = (entry for message in prompt.messages for entry in entries_of(message))
    yield _section("Request", size, entry_lines(entries, width), width)


def _outcome(step: Step, width: int) -> Iterable[Line]:
    if step.reply and (step.reply.message.size or not step.error):
        about = labels({"model": step.reply.model, "finish_reason": step.reply.finish_reason})
        return _section("Reply", about, entry_lines(entries_of(step.reply.message), width), width)
    return _value("Result", step.output, width) if step.status == "ok" or step.output is not None else ()


def _error(step: Step, width: int) -> Iterable[Line]:
    if (error := step.error) is None:
        return ()
    text = error.traceback or ""
    if error.message not in text or not text:
        text += f"\n{error.message}"
    return _section("Error", error.type, wrap(marked(text.strip("\n"), "bad"), width), width)

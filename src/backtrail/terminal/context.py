"""The context window turn by turn, and the difference between two requests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from backtrail.analysis.context import ASSISTANT, SCHEMAS, SYSTEM, TOOL, USER, Turn, describe, rewrites
from backtrail.model.formatting import count, excerpt, percent, tokens
from backtrail.model.run import Run, total
from backtrail.terminal.lines import hanging, paragraphs, wrap
from backtrail.terminal.listing import Cell, Column, Listing
from backtrail.terminal.show import name_line
from backtrail.terminal.text import Line, changed_words, marked

if TYPE_CHECKING:
    from backtrail.analysis.diff.requests import MessageChange, RequestDiff
    from backtrail.analysis.diff.words import Change, Piece

_NAMED_TOOLS = 3
_BAR_WIDTH = 24
_WHOLE_MESSAGE_CHARS = 400


def context_lines(run: Run, turns: Sequence[Turn], width: int) -> Iterator[Line]:
    title = wrap(name_line(run), width)
    if not turns:
        return paragraphs(title, wrap(marked("No model request was recorded in this run."), width))
    sent: Counter[str] = Counter()
    for turn in turns:
        sent.update(turn.parts)
    return paragraphs(title, _turns(turns, sent, width), _shares(sent, width), _remarks(turns, width))


def _turns(turns: Sequence[Turn], sent: "Counter[str]", width: int) -> Iterator[Line]:
    tools = [part for part, _ in sent.most_common() if part.startswith(TOOL)]
    groups = {"system": [SYSTEM], "schemas": [SCHEMAS], "history": [USER, ASSISTANT]}
    # Each tool has a column while there is room, and the rest share one.
    named = tools[: min(_NAMED_TOOLS, max(0, (width - 64) // 14))]
    groups |= {f"{excerpt(part.removeprefix(TOOL), 11)}()": [part] for part in named}
    groups["other tools" if named else "results"] = tools[len(named) :]
    columns = [
        Column("step", right=True),
        Column("tokens", right=True),
        Column("window", right=True, optional=1),
        Column("cached", right=True),
        *(Column(title, right=True, optional=2) for title in groups),
    ]
    rows = (
        [
            str(turn.step),
            "≈" * turn.estimated + tokens(turn.tokens),
            percent(turn.tokens / turn.window) if turn.window else "",
            "" if turn.cache_read_tokens is None else tokens(turn.cache_read_tokens),
            *(_amount(sum(turn.parts.get(part, 0) for part in parts)) for parts in groups.values()),
        ]
        for turn in turns
    )
    return Listing(columns, rows).lines(width)


def _amount(size: int) -> str:
    return tokens(size) if size else ""


def _shares(sent: "Counter[str]", width: int) -> Iterator[Line]:
    if not (whole := sent.total()):
        return
    yield [("Sent in all", "heading"), (f"  {tokens(whole)} tokens", "muted")]
    columns = [
        Column("", shrink_to=20),
        Column("", right=True),
        Column("", right=True),
        Column("", optional=1),
    ]
    rows: Iterator[list[Cell]] = (
        [
            marked(describe(part)),
            tokens(size),
            percent(size / whole),
            marked("█" * round(_BAR_WIDTH * size / whole), "llm"),
        ]
        for part, size in sent.most_common()
    )
    yield from Listing(columns, rows).lines(width)


def _remarks(turns: Sequence[Turn], width: int) -> Iterator[Line]:
    remarks = []
    cached, sent = total(turn.cache_read_tokens for turn in turns), sum(turn.tokens for turn in turns)
    if cached is not None and sent:
        remarks.append(
            f"The cache served {tokens(cached)} tokens, {percent(cached / sent)} of all that was sent."
        )
    if rewritten := rewrites(turns):
        first, second = rewritten[0]
        remarks.append(
            f"{count(len(rewritten), 'request')} did not begin with the whole of the one before. "
            f"See the first with --diff {first} {second}."
        )
    if any(turn.parts for turn in turns):
        guessed = " ≈ marks a total that the provider did not report." * any(turn.estimated for turn in turns)
        remarks.append(f"Providers count whole prompts, so the parts are estimates.{guessed}")
    else:
        remarks.append("The run's content was not kept, so only the totals are known.")
    for remark in remarks:
        yield from wrap(marked(remark, "muted"), width)


def request_diff_lines(run: Run, diff: "RequestDiff", width: int) -> Iterator[Line]:
    first, second = diff.steps
    if diff.params or diff.tools or diff.messages:
        verdict = f"From step {first} to step {second}. Opening messages kept: {diff.kept_messages:,}."
    else:
        verdict = f"Steps {first} and {second} sent the same request."
    return paragraphs(
        [*wrap(name_line(run), width), *wrap(marked(verdict), width)],
        _changes("Parameters", diff.params, width),
        _changes("Tools", diff.tools, width),
        *(_message(change, width) for change in diff.messages),
    )


def _changes(title: str, changes: Sequence["Change"], width: int) -> Iterator[Line]:
    if changes:
        yield [(title, "heading")]
    for change in changes:
        yield from hanging([("  ", "")], [*marked(f"{change.path}  ", "muted"), *_words(change.words)], width)


def _message(change: "MessageChange", width: int) -> Iterator[Line]:
    what = "added" if change.before is None else "removed" if change.after is None else "changed"
    position = change.before if change.after is None else change.after
    yield [(f"Message {position}", "heading"), (f"  {change.role}, {what}", "muted")]
    if what == "changed":
        yield from hanging([("  ", "")], _words(change.words), width)
    else:
        text = excerpt(change.words[0].text, _WHOLE_MESSAGE_CHARS)
        yield from hanging([("+ " if what == "added" else "- ", what)], marked(text), width)


def _words(pieces: Sequence["Piece"]) -> Line:
    from backtrail.analysis.diff.words import abridged

    return changed_words(abridged(pieces))

"""Runs that a search found, each with the passages that matched."""

from collections.abc import Iterator, Sequence

from backtrail.redact.stand_ins import find_stand_ins
from backtrail.terminal.lines import cut
from backtrail.terminal.ls import run_listing
from backtrail.terminal.text import Line, marked
from backtrail.workspace.search import Hit, Snippet

_LEAD_CHARS = 12
"""Of what comes before the first match, in a terminal too narrow for the whole snippet."""


def hits_page(hits: Sequence[Hit], width: int) -> Iterator[Line]:
    rows = run_listing([hit.run for hit in hits]).lines(width)
    yield next(rows)
    for row, hit in zip(rows, hits, strict=True):
        yield row
        yield from (cut(_snippet(snippet, width), width) for snippet in hit.snippets)


def _snippet(snippet: Snippet, width: int) -> Line:
    place = f"step {snippet.step} {snippet.field}" if snippet.step else snippet.field
    line, text = marked(f"  {place}: ", "muted"), snippet.text
    stand_ins = [(start, end) for start, end, *_ in find_stand_ins(text)]
    first = min(start for start, _ in (*snippet.marks, *stand_ins, (len(text), 0)))
    # Wide characters could push the match off the line.
    position = max(first - _LEAD_CHARS, 0) if len(text[:first].encode()) > width // 2 else 0
    line += [("…", "")] * bool(position)
    for start, end in snippet.marks:
        # A stand-in is marked as such, which cutting it into pieces would undo.
        if not any(start < stop and begin < end for begin, stop in stand_ins):
            line += [*marked(text[position:start]), *marked(text[start:end], "added")]
            position = end
    return line + marked(text[position:])

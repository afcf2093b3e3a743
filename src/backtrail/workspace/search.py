"""Full-text search: the index names candidates, and each one's own text confirms it and gives snippets."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import msgspec

from backtrail.errors import BacktrailError
from backtrail.store import words
from backtrail.store.base import RunQuery, RunSummary
from backtrail.store.interface import Wanted
from backtrail.workspace import Workspace
from backtrail.workspace.indexing import batches
from backtrail.workspace.typed import TypedValues

MAX_CHARS = 1000

_TERM = re.compile(r'"([^"]+)"|“([^”]+)”|「([^」]+)」|(\S+)')
_BEFORE_CHARS, _AFTER_CHARS = 30, 90
_SNIPPETS = 3
_PAGE_RUNS = 200
_MAX_READINGS, _MAX_WORDS, _MAX_PIECES = 64, 32, 16
"""What the index is asked for, since a database takes a query of only so many terms."""


class Snippet(msgspec.Struct):
    step: int | None
    field: str
    """Such as `input`, `output`, `error`, `user` or `assistant`."""
    text: str
    marks: list[tuple[int, int]]
    """Where in `text` the matches start and end."""


class Hit(msgspec.Struct):
    run: RunSummary
    snippets: list[Snippet]


class _Term(NamedTuple):
    whole: re.Pattern[str]
    part: re.Pattern[str]
    """Also within a longer word, as `timeout` is in `TimeoutError`."""


def search(workspace: Workspace, text: str, query: RunQuery) -> list[Hit]:
    if len(text) > MAX_CHARS:
        raise BacktrailError(f"The text to search for is over {MAX_CHARS:,} characters long.")
    if not words.words_of([text]).hashes:
        raise BacktrailError("Give at least one word or number to search for.")
    with closing(_hits(workspace, _readings(text, workspace.typed), query)) as hits:
        return list(islice(hits, query.offset, None if query.limit is None else query.offset + query.limit))


def _readings(text: str, typed: TypedValues) -> list[tuple[str, ...]]:
    """The terms as typed, and as they would be stored if some of them were redacted."""
    terms = tuple(term[term.lastindex or 0] for term in _TERM.finditer(text))
    # The index knows no symbols, so looking for one would mean opening every run.
    terms = tuple(filter(words.stems_in, terms))
    readings = [terms, tuple(map(typed.redacted, terms))]
    readings += [(form,) for form in typed.forms(text.strip())[1:]]
    if len(terms) > 1:
        for index, term in enumerate(terms):
            readings += [(*terms[:index], form, *terms[index + 1 :]) for form in typed.forms(term)[1:]]
    return list(dict.fromkeys(readings))[:_MAX_READINGS]


def _hits(
    workspace: Workspace, readings: Sequence[Sequence[str]], query: RunQuery
) -> Generator[Hit, None, None]:
    store, indexer = workspace.store, workspace.indexer
    wanted = [wanted for wanted in map(_wanted, readings) if wanted.hashes]
    choices = [[_term(text) for text in reading] for reading in readings]
    page = msgspec.structs.replace(query, offset=0, limit=min(query.limit or _PAGE_RUNS, _PAGE_RUNS))
    seen: set[str] = set()
    while rows := indexer.prepare_page(page, wanted):
        # A run that arrives meanwhile pushes another on to the next page.
        summaries = {row.summary.id: row.summary for row in rows if row.summary.id not in seen}
        seen.update(summaries)
        with workspace.progress("searching", len(summaries)) as advance:
            for batch in batches(list(summaries), _PAGE_RUNS):
                for run in map(indexer.read, store.read(batch)):
                    found = (_snippets(words.passages(run), terms) for terms in choices)
                    if snippets := next(filter(None, found), None):
                        yield Hit(summaries[run.id], snippets)
                advance(len(batch))
        if len(rows) != page.limit:
            return
        page.offset, page.limit = page.offset + len(rows), 2 * len(rows)


def _wanted(terms: Sequence[str]) -> Wanted:
    each = [words.words_of([term], parts=False) for term in terms]
    hashes = {word for term in each for word in term.hashes}
    pieces = [piece for term in each for piece in term.pieces]
    return Wanted(sorted(hashes)[:_MAX_WORDS], pieces[:_MAX_PIECES])


def _term(text: str) -> _Term:
    """Its words in order, with any spaces and punctuation between them."""
    pattern = r"[\W_]*".join(map(words.spellings_of, words.stems_in(text)))
    starts, ends = text[0].isascii(), text[-1].isascii()
    return _Term(re.compile("(?<![a-z0-9])" * starts + pattern + "(?![a-z0-9])" * ends), re.compile(pattern))


def _snippets(passages: Iterator[words.Passage], terms: Sequence[_Term]) -> list[Snippet]:
    """Where each term is first found. Nothing, unless all are."""
    best: dict[_Term, tuple[words.Passage, int]] = {}
    wanted = set(terms)
    for passage in passages:
        folded = words.fold(passage.text)
        for term in list(wanted):
            if part := term.part.search(folded):
                best.setdefault(term, (passage, part.start()))
                if whole := term.whole.search(folded, part.start()):
                    best[term] = passage, whole.start()
                    wanted.remove(term)
        if not wanted:
            break
    if len(best) < len(set(terms)):
        return []
    snippets: list[Snippet] = []
    for term in terms:
        if not any(term.part.search(words.fold(snippet.text)) for snippet in snippets):
            snippets.append(_snippet(*best[term], terms))
    return snippets[:_SNIPPETS]


def _snippet(passage: words.Passage, at: int, terms: Sequence[_Term]) -> Snippet:
    start, end = max(at - _BEFORE_CHARS, 0), at + _AFTER_CHARS
    text = "…" * (start > 0) + " ".join(passage.text[start:end].split()) + "…" * (end < len(passage.text))
    anywhere = re.compile("|".join(term.part.pattern for term in terms))
    return Snippet(
        passage.step, passage.field, text, [found.span() for found in anywhere.finditer(words.fold(text))]
    )

"""The words by which a run is found. The index holds their hashes, and never their text."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate, chain, compress
from operator import add
from typing import Any, NamedTuple

from xxhash import xxh32_intdigest

from backtrail.jsontext import loads_or_text
from backtrail.model.run import Failure, Run

UNSPACED = (
    "\u0e00-\u0eff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
)
"""Scripts in which spaces do not mark words: Chinese, Japanese, Korean, Thai and Lao."""
LETTER = f"[^\\W_{UNSPACED}]"
_ENDING = "(?:ing|ed|es|(?<!s)s|e)"

_MAX_DEPTH = 50
_NEIGHBOURS = 2
"""How many words are kept on each side of a compound that is taken apart."""
_BREAK = "\0"
"""Stands between two texts, since a phrase does not run from one into the next."""
_SHORT = 32
_LABELS = ("name", "tags", "metadata", "session_id", "user_id")
_SAME_LENGTH_FOLDS = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B)} | {ord("İ"): ord("i")}


class _Patterns(NamedTuple):
    unusual: re.Pattern[str]
    encoded: re.Pattern[str]
    ending: re.Pattern[str]
    last_y: re.Pattern[str]
    part: re.Pattern[str]
    word: re.Pattern[str]
    unspaced: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    # Large character classes take milliseconds to compile, which a command that only lists should not pay.
    return _Patterns(
        unusual=re.compile("[０-９Ａ-Ｚａ-ｚİ]"),
        encoded=re.compile(r"(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{200,}"),
        part=re.compile(r"[A-Z]?[a-z]{3,}|[0-9]{4,}"),
        ending=re.compile(rf"(?<=[a-z]{{3}}){_ENDING}(?= |$)"),
        last_y=re.compile(r"y(?<=[a-z][^aeiou ]y)(?= |$)"),
        word=re.compile(f"{LETTER}+|[{UNSPACED}]"),
        unspaced=re.compile(f"[{UNSPACED}]+"),
    )


class Words(NamedTuple):
    hashes: set[int]
    """Of each word's stem and, in unspaced scripts, of each character and each adjacent pair."""
    wording: bytes
    """A byte of each word's hash, in order. A text holds a phrase only if it holds the phrase's `pieces`."""

    @property
    def pieces(self) -> list[bytes]:
        """Of the wording, each short enough to be found beside a part of a compound."""
        starts = range(max(len(self.wording) - _NEIGHBOURS, 1)) if len(self.wording) > 1 else ()
        return [self.wording[start : start + _NEIGHBOURS + 1] for start in starts]


class _Chunk(NamedTuple):
    """What stands between two spaces."""

    hashes: list[int]
    wording: bytes
    compounds: tuple[tuple[int, tuple[int, ...]], ...]
    """The place of each in `wording`, and the hashes of its parts."""


class Passage(NamedTuple):
    step: int | None
    field: str
    text: str


def fold(text: str) -> str:
    """Lower case, and plain for full-width. Each character keeps its position."""
    return _narrowed(text).lower()


def _narrowed(text: str) -> str:
    unusual = not text.isascii() and _patterns().unusual.search(text)
    return text.translate(_SAME_LENGTH_FOLDS) if unusual else text


def stems_in(text: str) -> list[str]:
    """The words of a short text in order, each without its English ending. An unspaced phrase is one."""
    return list(map(_stemmed, re.findall(f"{LETTER}+|[{UNSPACED}]+", fold(text))))


def spellings_of(stem: str) -> str:
    """A pattern for the words that have this stem."""
    if not re.search("[a-z]{3}$", stem):
        return re.escape(stem)
    return re.escape(stem[:-1]) + ("[iy]" if stem[-1] == "i" else stem[-1]) + f"{_ENDING}?"


def _stemmed(words: str) -> str:
    """`retry`, `retries` and `retrying` are all `retri`."""
    return _patterns().last_y.sub("i", _patterns().ending.sub("", words))


def words_of(texts: Iterable[str], *, parts: bool = True) -> Words:
    """With `parts`, `TimeoutError` is also two words, and `ORD20270104` also a number."""
    chunks = f" {_BREAK} ".join(texts).split()
    # Most chunks repeat, and splitting is far quicker than matching.
    read = {chunk: _read_short(chunk) if len(chunk) < _SHORT else _read(chunk) for chunk in set(chunks)}
    hashes = set(chain.from_iterable(chunk.hashes for chunk in read.values()))
    wordings = {text: chunk.wording for text, chunk in read.items()} | {_BREAK: b"\0"}
    wording, apart = b"".join(map(wordings.__getitem__, chunks)), set[bytes]()
    if parts and (compounds := {text: chunk.compounds for text, chunk in read.items() if chunk.compounds}):
        starts = accumulate(map(len, map(wordings.__getitem__, chunks)), initial=0)
        # What came before, with its compounds apart too.
        lead, done = b"", 0
        for text, start in compress(zip(chunks, starts, strict=False), map(compounds.__contains__, chunks)):
            for offset, inner in compounds[text]:
                hashes.update(inner)
                at = start + offset
                before, after = wording[max(at - _NEIGHBOURS, 0) : at], wording[at + 1 : at + 1 + _NEIGHBOURS]
                own = _wording_of(inner)
                lead, done = (lead + wording[done:at])[-_NEIGHBOURS:] + own, at + 1
                apart.update((before + own + after, lead + after))
    return Words(hashes, wording + b"".join(sorted(apart)))


def _read(chunk: str) -> _Chunk:
    patterns = _patterns()
    text = chunk if len(chunk) < 200 else patterns.encoded.sub(" ", chunk)
    words = patterns.word.findall(_narrowed(text))
    hashes, compounds = list(map(_hash, words)), list(map(_part_hashes, words))
    wording = _wording_of(hashes)
    for phrase in () if text.isascii() else patterns.unspaced.findall(text):
        hashes += map(xxh32_intdigest, map(str.encode, map(add, phrase, phrase[1:])))
    return _Chunk(hashes, wording, tuple(compress(enumerate(compounds), compounds)))


_read_short = lru_cache(maxsize=2**14)(_read)


@lru_cache(maxsize=2**14)
def _hash(word: str) -> int:
    return xxh32_intdigest(_stemmed(word.lower()).encode())


@lru_cache(maxsize=2**14)
def _part_hashes(word: str) -> tuple[int, ...]:
    if word.isalpha() and word[1:].islower():
        return ()
    return tuple(_hash(part) for part in _patterns().part.findall(word) if part != word)


def _wording_of(hashes: Iterable[int]) -> bytes:
    return bytes([value & 0xFF for value in hashes])


def words_in(run: Run) -> Words:
    """They include its earlier labels, so that a run never loses a word that an erasure would then miss."""
    labelling = (event.attrs for event in run.events if event.type in ("run.start", "run.update"))
    earlier = [
        attrs[key]
        for attrs in labelling
        for key in _LABELS
        if key in attrs and attrs[key] != getattr(run, key)
    ]
    return words_of([*(passage.text for passage in passages(run)), *_leaves(earlier, 0)])


def passages(run: Run) -> Iterator[Passage]:
    """All of a run's text, each piece once, with steps first."""
    seen: set[str] = set()
    for step, field, value in _contents(run):
        if value is not None and (text := " ".join(_leaves(value, 0))) and text not in seen:
            seen.add(text)
            yield Passage(step, field, text)


def _contents(run: Run) -> Iterator[tuple[int | None, str, Any]]:
    for step in run.steps:
        if step.kind == "tool":
            yield step.number, "input", step.input
            yield step.number, "output", step.output
        for attempt in step.attempts:
            yield step.number, "error", _failure(attempt.error)
        yield step.number, "error", _failure(step.error)
    for line in run.transcript:
        message = line.message
        yield line.step, message.role, message.text
        yield line.step, "reasoning", message.reasoning
        for call in message.tool_calls:
            yield line.step, "input", call.arguments
    yield from (
        (None, "input", run.input),
        (None, "answer", run.answer),
        (None, "error", _failure(run.error)),
    )
    for span in run.spans:
        yield from ((None, "input", span.input), (None, "output", span.output))
        yield from ((None, "error", _failure(span.error)), (None, "name", span.name))
    yield from ((step.number, "name", step.name) for step in run.steps)
    yield from ((None, note.type, note.attrs) for note in run.notes if note.type in ("decision", "event"))
    yield from ((None, "score", score.comment) for score in run.scores)
    yield from ((None, "name", run.name), (None, "tags", run.tags), (None, "metadata", run.metadata))
    yield from ((None, "session", run.session_id), (None, "user", run.user_id))


def _failure(failure: Failure | None) -> str | None:
    return f"{failure.type}: {failure.message}" if failure else None


def _leaves(value: Any, depth: int) -> Iterator[str]:
    """The text in a value. JSON that is held as a string is read, since its escapes would hide words."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')) and "\\" in value:
        value = loads_or_text(value)
    if isinstance(value, dict | list) and depth > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{key}:"
            yield from _leaves(item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, depth + 1)
    elif value is not None:
        yield str(value)

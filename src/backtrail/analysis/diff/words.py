"""What changed between two texts, word by word, and between two JSON values, field by field."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from rapidfuzz.distance import Indel, Postfix, Prefix

from backtrail.jsontext import as_text, canonical

# Chinese, Japanese and Thai put no space between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_WORD = re.compile(rf"\d+(?:[.,]\d+)+|[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_MAX_CELLS = 400_000_000
"""The largest table of comparisons that is filled in one piece: 50 MB of bits."""
_MAX_DEPTH = 32
"""What is nested deeper is compared as text."""

Block = tuple[bool, range, range]
"""Whether a stretch of two sequences is equal, and where it lies in each."""


class Piece(msgspec.Struct):
    op: Literal["same", "removed", "added"]
    text: str


class Change(msgspec.Struct):
    path: str
    """Such as `stops[2].city`. Empty for the value as a whole."""
    words: list[Piece]

    @property
    def before(self) -> str:
        return "".join(piece.text for piece in self.words if piece.op != "added")

    @property
    def after(self) -> str:
        return "".join(piece.text for piece in self.words if piece.op != "removed")


def diff_words(before: str, after: str) -> list[Piece]:
    """The `same` and `removed` pieces spell `before`; the `same` and `added` ones spell `after`."""
    old, new = _words(before, after)
    found = blocks(old, new)
    pieces: list[Piece] = []
    removed: list[str] = []
    added: list[str] = []
    for index, (equal, left, right) in enumerate(found):
        old_text, new_text = "".join(old[left.start : left.stop]), "".join(new[right.start : right.stop])
        # A space that two rewritten phrases happen to share would cut them into confetti.
        if equal and not (old_text.isspace() and 0 < index < len(found) - 1):
            pieces += [
                Piece("removed", "".join(removed)),
                Piece("added", "".join(added)),
                Piece("same", old_text),
            ]
            removed, added = [], []
        else:
            removed.append(old_text)
            added.append(new_text)
    pieces += [Piece("removed", "".join(removed)), Piece("added", "".join(added))]
    return [piece for piece in pieces if piece.text]


def _words(before: str, after: str) -> tuple[list[str], list[str]]:
    """The words of each. What both start and end with stays whole, which spares splitting most of a text."""
    head = before[: before.rfind(" ", 0, Prefix.similarity(before, after)) + 1]
    before, after = before[len(head) :], after[len(head) :]
    _, space, ending = before[len(before) - Postfix.similarity(before, after) :].partition(" ")
    tail = space + ending
    old, new = ([head, *_WORD.findall(text.removesuffix(tail)), tail] for text in (before, after))
    return old, new


def abridged(pieces: Sequence[Piece], context: int = 40) -> list[Piece]:
    """`pieces` with only `context` unchanged characters on each side of a change."""
    shortened = list(pieces)
    for index, piece in enumerate(pieces):
        head, tail = context * (index > 0), context * (index < len(pieces) - 1)
        if piece.op == "same" and len(piece.text) > head + tail + 3:
            shortened[index] = Piece("same", f"{piece.text[:head]}…{piece.text[len(piece.text) - tail :]}")
    return shortened


def diff_values(before: Any, after: Any, path: str = "") -> list[Change]:
    """A change for each part of two JSON values that differs. The order of keys is no difference."""
    return list(_changes(before, after, path, 0))


def _changes(before: Any, after: Any, path: str, depth: int) -> Iterator[Change]:
    if canonical(before) == canonical(after):
        return
    if depth == _MAX_DEPTH:
        yield Change(path, diff_words(canonical(before).decode(), canonical(after).decode()))
    elif isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else str(key)
            if key in before and key in after:
                yield from _changes(before[key], after[key], inner, depth + 1)
            elif key in before:
                yield _whole(inner, "removed", before[key])
            else:
                yield _whole(inner, "added", after[key])
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(before, after, path, depth + 1)
    elif isinstance(before, str) and isinstance(after, str):
        yield Change(path, diff_words(before, after))
    else:
        # As JSON, so that 1 and "1" read differently.
        old, new = canonical(before).decode(), canonical(after).decode()
        yield Change(path, [Piece("removed", old), Piece("added", new)])


def _list_changes(before: list[Any], after: list[Any], path: str, depth: int) -> Iterator[Change]:
    for equal, left, right in blocks(list(map(canonical, before)), list(map(canonical, after))):
        if equal:
            continue
        for old, new in zip(left, right, strict=False):
            yield from _changes(before[old], after[new], f"{path}[{new}]", depth)
        yield from (_whole(f"{path}[{old}]", "removed", before[old]) for old in left[len(right) :])
        yield from (_whole(f"{path}[{new}]", "added", after[new]) for new in right[len(left) :])


def _whole(path: str, op: Literal["removed", "added"], value: Any) -> Change:
    return Change(path, [Piece(op, as_text(value) or '""')])


def blocks(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[Block]:
    """Equal and unequal stretches in turn, by a longest common subsequence."""
    # Numbered, because RapidFuzz compares other items by their hashes alone.
    numbers: dict[Hashable, int] = {}
    old, new = ([numbers.setdefault(item, len(numbers)) for item in side] for side in (before, after))
    found: list[Block] = []
    for equal, left, right in _stretches(old, new, 0, 0):
        if found and found[-1][0] == equal:
            _, last_left, last_right = found.pop()
            left, right = range(last_left.start, left.stop), range(last_right.start, right.stop)
        found.append((equal, left, right))
    return found


def _stretches(old: list[int], new: list[int], old_start: int, new_start: int) -> Iterator[Block]:
    if len(old) * len(new) > _MAX_CELLS:
        old_cut, new_cut = _cut(old, new)
        yield from _stretches(old[:old_cut], new[:new_cut], old_start, new_start)
        yield from _stretches(old[old_cut:], new[new_cut:], old_start + old_cut, new_start + new_cut)
        return
    for op in Indel.opcodes(old, new):
        left = range(old_start + op.src_start, old_start + op.src_end)
        yield op.tag == "equal", left, range(new_start + op.dest_start, new_start + op.dest_end)


def _cut(old: list[int], new: list[int]) -> tuple[int, int]:
    """The middle of `old`, and the nearest place in `new` that goes on in the same way."""
    middle, guess = len(old) // 2, len(new) // 2
    phrase = old[middle : middle + 16]
    places = (at for at, item in enumerate(new) if item == phrase[0] and new[at : at + 16] == phrase)
    return middle, min(places, key=lambda at: abs(at - guess), default=guess)

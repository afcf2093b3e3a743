"""Recorded values as HTML. All else on a page is escaped by Jinja: only this file builds markup by hand."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from markupsafe import Markup, escape

from backtrail.analysis.diagnosis.evidence import Quotes
from backtrail.jsontext import as_text, dumps, loads_or_text
from backtrail.redact.stand_ins import find_stand_ins

_NO_QUOTES = Quotes()
# SVG is left out, since it can hold scripts and links.
_IMAGE = re.compile(r"data:image/(?:png|jpeg|gif|webp|avif);base64,[A-Za-z0-9+/]+=*")
# Controls, and the overrides that would show text in another order than the model read it.
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")
_OPEN_DEPTH = 3
_OPEN_ITEMS = 40
_MAX_DEPTH = 24
_MAX_NODES = 5_000
_INLINE_CHARS = 56
_PIECE_CHARS = 20_000
_PIECE = Markup('<details class="rest"{}><summary>… +{:,}</summary>{}</details>')


def is_image(value: object) -> bool:
    """Whether a value is a picture that can be shown without fetching or running anything."""
    return isinstance(value, str) and _IMAGE.fullmatch(value) is not None


def text(value: Any, quotes: Quotes = _NO_QUOTES) -> Markup:
    """Any value as text, with redaction's stand-ins and the quoted evidence marked."""
    plain = as_text(value)
    quoted = quotes.find_in(plain)
    if len(plain) <= _PIECE_CHARS:
        return marked(plain, quoted)
    # A browser takes minutes to lay out megabytes of text in one paragraph, and no time for what is folded.
    pieces = []
    for start in range(0, len(plain), _PIECE_CHARS):
        piece = plain[start : start + _PIECE_CHARS]
        inside = [(max(a - start, 0), min(b - start, len(piece))) for a, b in quoted]
        html = marked(piece, inside := [(a, b) for a, b in inside if a < b])
        pieces.append(_PIECE.format(" open" * bool(inside), len(plain) - start, html) if start else html)
    return Markup().join(pieces)


def marked(plain: str, quoted: list[tuple[int, int]]) -> Markup:
    stand_ins = find_stand_ins(plain)
    if not (stand_ins or quoted):
        return _visible(plain)
    kinds = {stand_in.start: stand_in.kind for stand_in in stand_ins}
    hidden = [(stand_in.start, stand_in.end) for stand_in in stand_ins]
    hidden_edges, quoted_edges = _edges(hidden), _edges(quoted)
    parts, kind, is_hidden, is_quoted = [], "", False, False
    for start, stop in pairwise(sorted({0, len(plain), *hidden_edges, *quoted_edges})):
        kind = kinds.get(start, kind)
        is_hidden, is_quoted = hidden_edges.get(start, is_hidden), quoted_edges.get(start, is_quoted)
        part = _visible(plain[start:stop])
        if is_hidden:
            part = Markup('<span class="stand-in" title="redacted {}">{}</span>').format(kind, part)
        parts.append(Markup("<mark>{}</mark>").format(part) if is_quoted else part)
    return Markup().join(parts)


def structured(value: Any) -> Any:
    """A tool's result often reaches the model as JSON text, which reads better as a tree."""
    return loads_or_text(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value


def tree(value: Any, quotes: Quotes = _NO_QUOTES) -> Markup:
    """A JSON value whose lists and objects fold. Numbers are written here, so none loses a digit."""
    return Markup("".join(_Tree(quotes).members(value, 0) if _branches(value) else [_leaf(value, quotes)]))


class _Tree:
    def __init__(self, quotes: Quotes) -> None:
        self._quotes = quotes
        self._room = _MAX_NODES

    def members(self, value: Any, depth: int) -> Iterator[str]:
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        for position, (key, member) in enumerate(items):
            self._room -= 1
            if self._room < 0:
                # Plain text costs a browser far less than a tree.
                rest = items[position:]
                unfolded = dict(rest) if isinstance(value, dict) else [item for _, item in rest]
                yield f'<div class="member">{text(unfolded, self._quotes)}</div>'
                return
            yield from self._member(f'<span class="key">{text(key)}</span>', member, depth)

    def _member(self, label: str, value: Any, depth: int) -> Iterator[str]:
        if not _branches(value) or depth > _MAX_DEPTH or _fits_one_line(value):
            yield f'<div class="member">{label}{_leaf(value, self._quotes)}</div>'
            return
        size = f"{{{len(value)}}}" if isinstance(value, dict) else f"[{len(value)}]"
        inside = "".join(self.members(value, depth + 1))
        is_open = (depth < _OPEN_DEPTH and len(value) <= _OPEN_ITEMS) or "<mark>" in inside
        summary = f'<summary>{label}<span class="size">{size}</span></summary>'
        yield f"<details{' open' * is_open}>{summary}<div>{inside}</div></details>"


def _branches(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _fits_one_line(value: Any) -> bool:
    is_flat_list = isinstance(value, list) and not any(map(_branches, value))
    return is_flat_list and len(as_text(value)) <= _INLINE_CHARS and not any(map(is_image, value))


def _leaf(value: Any, quotes: Quotes) -> str:
    if is_image(value):
        return f'<img class="picture" alt="image" src="{escape(value)}">'
    if isinstance(value, str):
        return f'<span class="string">{text(value, quotes)}</span>'
    return f'<span class="literal">{text(dumps(value).decode(), quotes)}</span>'


def _edges(ranges: list[tuple[int, int]]) -> dict[int, bool]:
    """Whether the text from each position on is inside one of `ranges`."""
    return {stop: False for _, stop in ranges} | {start: True for start, _ in ranges}


def _visible(plain: str) -> Markup:
    return escape(_INVISIBLE.sub(lambda hit: ascii(hit[0])[1:-1], plain))

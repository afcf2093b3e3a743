"""Writes a model request as what is new in it, plus references to the rest. See `model.pieces`."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_128_intdigest

from backtrail.jsontext import dumps, loads
from backtrail.model.pieces import reference
from backtrail.record.ids import new_span_id

if TYPE_CHECKING:
    from backtrail.record.content import Content

_LONG_VALUE_BYTES = 256
_SHORT_PIECE_BYTES = 4096
_MAX_REMEMBERED_PIECES = 50_000
_BRACKET, _BACKSLASH, _NEWLINE, _RETURN = b"[\\\n\r"

split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_list = msgspec.json.Decoder(list[Raw]).decode

WritePieces = Callable[[dict[str, Any], Raw], bool]


class _Table:
    def __init__(self) -> None:
        self.id = new_span_id()
        self.numbers: dict[int, int] = {}
        """By the hash of unredacted text, which therefore never leaves memory."""


class PieceWriter:
    def __init__(self, write: WritePieces) -> None:
        self._write = write
        self._tables: dict[tuple[str, str], _Table] = {}
        self._lock = threading.RLock()

    def condense(self, request: dict[str, Raw], dialect: str, content: "Content") -> Raw:
        """The body to store for `request`. Its new pieces are written first."""
        settings: dict[str, Raw] = {}
        references: dict[str, Any] = {}
        for field, value in request.items():
            opening = memoryview(value)[0]
            if content.mode == "none":
                if field == "model" or opening not in b'[{"':
                    settings[field] = value
            elif opening == _BRACKET:
                references[field] = reference(*self._add((dialect, field), _split_list(value), content))
            elif len(value) > _LONG_VALUE_BYTES:
                references[field] = reference(*self._add((dialect, field), [value], content), single=True)
            else:
                settings[field] = value
        kept = content.redactor.json(_on_one_line(dumps(settings)))
        return Raw(dumps(split_object(kept) | references))

    def _add(self, key: tuple[str, str], items: list[Raw], content: "Content") -> tuple[str, list[list[int]]]:
        ranges: list[list[int]] = []
        new: list[Raw] = []
        with self._lock:
            table = self._tables.get(key)
            if table is None or len(table.numbers) > _MAX_REMEMBERED_PIECES:
                table = self._tables[key] = _Table()
            numbers, first, expected = table.numbers, len(table.numbers), -1
            repeats: dict[int, int] = {}
            for item in items:
                digest, unused = xxh3_128_intdigest(item), len(numbers)
                if len(item) < _SHORT_PIECE_BYTES:
                    # Keeping a repeated "continue" again costs less than a range in every later request.
                    repeats[digest] = repeat = repeats.get(digest, -1) + 1
                    digest += repeat
                number = numbers.setdefault(digest, unused)
                if number == unused:
                    new.append(item)
                if number == expected:
                    ranges[-1][1] += 1
                else:
                    ranges.append([number, number + 1])
                expected = number + 1
            if new:
                # Forgotten until the pieces are safe, so that no later request refers to lost ones.
                del self._tables[key]
                if self._write({"table": table.id, "first": first}, _keep(new, content)):
                    self._tables[key] = table
        return table.id, ranges


def _keep(pieces: list[Raw], content: "Content") -> Raw:
    if content.mode == "full":
        return content.keep(_on_one_line(dumps(pieces)))
    return Raw(dumps([content.keep(dumps(loads(piece))) for piece in pieces]))


def _on_one_line(data: bytes) -> bytes:
    """The same JSON as valid UTF-8 on one line, with any script as typed. Most SDKs send it like that."""
    if _NEWLINE in data or _RETURN in data or (_BACKSLASH in data and b"\\u" in data):
        return dumps(loads(data))
    if not data.isascii():
        data.decode()
    return data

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
        settings: dict[str, Any] = {}
        references: dict[str, Any] = {}
        for field, value in request.items():
            opening = bytes(memoryview(value)[:1])
            if content.mode == "none":
                if field == "model" or opening not in (b"[", b"{", b'"'):
                    settings[field] = value
            elif opening == b"[" or len(value) > _LONG_VALUE_BYTES:
                single = opening != b"["
                items = [value] if single else _split_list(value)
                references[field] = reference(*self._add((dialect, field), items, content), single=single)
            else:
                settings[field] = loads(value)
        kept = content.redactor.json(dumps(settings))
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
    # Parsing and writing again puts each piece on one line, with any script as typed.
    if content.mode == "full":
        data = dumps(pieces)
        text = data.decode()
        # Most SDKs send it like that already. A search for one character is much the quicker.
        is_escaped = "\\" in text and "\\u" in text
        return content.keep(dumps(loads(data)) if is_escaped or "\n" in text or "\r" in text else data)
    return Raw(dumps([content.keep(dumps(loads(piece))) for piece in pieces]))

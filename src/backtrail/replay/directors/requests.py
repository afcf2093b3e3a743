"""Requests in the form that replay compares: redacted, canonical, and in pieces.

An agent resends its history on every call, so each message is read once, and then known by its hash.
"""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_128_digest

from backtrail.jsontext import as_text, canonical, dumps, loads
from backtrail.model.pieces import TAG, is_reference
from backtrail.record.pieces import split_object
from backtrail.record.seam import Call
from backtrail.redact.redactor import Redactor
from backtrail.replay.tape import Take, Tape
from backtrail.replay.volatile import Shape, shape_of

_TRACE_KEYS = frozenset({"traceparent", "tracestate", "sentry-trace"})
_META_FIELDS = ("_meta", "meta")
_META_KEYS = _TRACE_KEYS | {"baggage", "progressToken"}
"""These are volatile only in MCP's metadata: elsewhere, baggage may be a traveller's."""
_CACHE_KEY = "prompt_cache_key"
_OPAQUE = b'"opaque"'

_split_list = msgspec.json.Decoder(list[Raw]).decode


class Piece:
    """One message, one field, or all of a tool's arguments."""

    def __init__(self, text: bytes | Raw) -> None:
        """Most are sent again to the byte, and are never parsed."""
        self._text = text

    @cached_property
    def text_digest(self) -> bytes:
        # The text of a live object may repeat by chance.
        return self.digest if _OPAQUE in bytes(self._text) else xxh3_128_digest(self._text)

    @cached_property
    def digest(self) -> bytes:
        return xxh3_128_digest(canonical(self.value))

    @property
    def value(self) -> Any:
        return self._parsed[0]

    @property
    def dropped(self) -> dict[str, str]:
        """The trace and cache keys that were taken out of the value."""
        return self._parsed[1]

    @cached_property
    def shape(self) -> Shape:
        return shape_of(canonical(self.value).decode())

    @cached_property
    def shape_digest(self) -> bytes:
        return xxh3_64_digest("\0".join(self.shape.fixed).encode())

    @cached_property
    def _parsed(self) -> tuple[Any, dict[str, str]]:
        dropped: dict[str, str] = {}
        return _tidied(loads(self._text), _TRACE_KEYS, dropped), dropped


def _tidied(value: Any, volatile: frozenset[str], dropped: dict[str, str]) -> Any:
    if type(value) is list:
        return [_tidied(item, _TRACE_KEYS, dropped) for item in value]
    if type(value) is not dict:
        return value
    if value.get(TAG) == "opaque":
        return {TAG: "opaque", "type": value.get("type")}
    kept = {}
    for key, item in value.items():
        if key in volatile:
            dropped[key] = as_text(item)
        elif key not in _META_FIELDS:
            kept[key] = _tidied(item, _TRACE_KEYS, dropped)
        elif (meta := _tidied(item, _META_KEYS, dropped)) not in (None, {}):
            kept[key] = meta
    return kept


class Request:
    def __init__(self, head: Piece, fields: dict[str, Any]) -> None:
        """Each of `fields` is a piece or a list of them."""
        cache_key = fields.pop(_CACHE_KEY, None)
        self.cache_key: str | None = cache_key and as_text(cache_key.value)
        self.head = head
        self.fields: dict[str, Piece | list[Piece]] = dict(sorted(fields.items()))
        self.pieces = [head]
        for content in self.fields.values():
            self.pieces += content if isinstance(content, list) else [content]

    def text_key(self) -> bytes:
        """Equal for requests that are spelled alike."""
        return self._hash([piece.text_digest for piece in self.pieces])

    def key(self) -> bytes:
        """Equal for equal requests."""
        return self._hash([piece.digest for piece in self.pieces])

    def shape_key(self) -> bytes:
        """Equal for requests that differ only in what looks volatile."""
        return self._hash([piece.shape_digest for piece in self.pieces])

    def value(self) -> dict[str, Any]:
        body = {
            field: [piece.value for piece in content] if isinstance(content, list) else content.value
            for field, content in self.fields.items()
        }
        arguments = body.pop("", None)
        return {**self.head.value, "body": body or arguments}

    def _hash(self, digests: list[bytes]) -> bytes:
        layout = [(field, isinstance(of, list) and [len(of)]) for field, of in self.fields.items()]
        return xxh3_128_digest(dumps(layout) + b"".join(digests))


@lru_cache(maxsize=1024)
def _head(kind: str, name: str, path: str | None, nested: bool) -> Piece:
    return Piece(dumps({"kind": kind, "name": name, "path": path, "inside another step": nested}))


class RecordedRequests:
    def __init__(self, tape: Tape) -> None:
        self.verbatim: dict[bytes, Piece] = {}
        """Each piece of a table, by the hash of its text as it was stored."""
        self._tables: dict[str, list[Piece]] = defaultdict(list)
        for event in tape.events:
            if event.type == "content":
                table, first = self._tables[event.attrs["table"]], event.attrs["first"]
                texts = _split_list(event.body)
                pieces = list(map(Piece, texts))
                # A damaged journal leaves holes, and later pieces must keep their numbers.
                table += [Piece(b"null")] * (first - len(table))
                table[first : first + len(pieces)] = pieces
                self.verbatim.update(zip(map(xxh3_128_digest, texts), pieces, strict=True))

    def read(self, take: Take) -> Request:
        body = loads(take.request)
        if take.kind == "llm" and isinstance(body, dict):
            fields = {field: self._resolve(value) for field, value in body.items()}
        else:
            fields = {"": Piece(dumps(body))}
        return Request(_head(take.kind, take.name, take.path, take.inside is not None), fields)

    def _resolve(self, value: Any) -> Piece | list[Piece]:
        if not is_reference(value):
            return [Piece(dumps(item)) for item in value] if isinstance(value, list) else Piece(dumps(value))
        table, pieces = self._tables.get(value["table"], []), []
        for start, stop in value["ranges"]:
            pieces += table[start:stop]
        return pieces[0] if value[TAG] == "piece" and pieces else pieces


class LiveRequests:
    def __init__(self, recorded: RecordedRequests) -> None:
        self.originals: dict[str, str] = {}
        """The value behind each stand-in of the live requests so far."""
        # A message that is the recorded one to the byte has nothing left to redact.
        self._items = dict(recorded.verbatim)
        self._values: dict[tuple[str, bytes], Piece] = {}

    def read(self, call: Call, payload: bytes | None = None) -> Request:
        """`payload` takes the place of a tool's own arguments."""
        redactor, payload = call.recorder.content.redactor, payload or call.payload
        if call.kind == "llm":
            fields = {name: self._field(name, raw, redactor) for name, raw in call.request_fields().items()}
        else:
            fields = {"": Piece(self._redacted(payload, redactor))}
        return Request(
            _head(call.kind, call.name, call.attrs.get("path"), call.parent.within is not None), fields
        )

    def _field(self, name: str, raw: Raw, redactor: Redactor) -> Piece | list[Piece]:
        if bytes(memoryview(raw)[:1]) == b"[":
            known = self._items.get
            return [
                known(xxh3_128_digest(item)) or self._new_item(item, redactor) for item in _split_list(raw)
            ]
        if (key := (name, xxh3_128_digest(raw))) not in self._values:
            # The name of a field tells the redactor about its value.
            (text,) = split_object(self._redacted(dumps({name: raw}), redactor)).values()
            self._values[key] = Piece(text)
        return self._values[key]

    def _new_item(self, raw: Raw, redactor: Redactor) -> Piece:
        piece = self._items[xxh3_128_digest(raw)] = Piece(self._redacted(raw, redactor))
        return piece

    def _redacted(self, text: bytes | Raw, redactor: Redactor) -> bytes:
        if (redacted := redactor.json(data := dumps(loads(text)))) is not data:
            self.originals |= redactor.replacements(data)
        return redacted

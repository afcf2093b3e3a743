"""Requests in the form that replay compares: redacted, canonical, and in pieces.

An agent resends its history on every call, so each message is read once, and then known by its hash.
"""

from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_128_digest

from backtrail.jsontext import as_text, canonical, dumps, loads
from backtrail.model.pieces import TAG, Tables, is_reference
from backtrail.record.pieces import split_object
from backtrail.record.seam import Call
from backtrail.redact import Redactor
from backtrail.replay.tape import Take, Tape
from backtrail.replay.volatile import Shape, shape_of

_TRACE_KEYS = frozenset({"traceparent", "tracestate", "sentry-trace"})
_META_FIELDS = ("_meta", "meta")
_META_KEYS = _TRACE_KEYS | {"baggage", "progressToken"}
"""These are volatile only in MCP's metadata: elsewhere, baggage may be a traveller's."""
_CACHE_KEY = "prompt_cache_key"

_split_list = msgspec.json.Decoder(list[Raw]).decode


class Piece:
    """One message, one field, or all of a tool's arguments."""

    def __init__(self, value: Any) -> None:
        self.dropped: dict[str, str] = {}
        """The trace and cache keys that were taken out."""
        self.value = self._tidied(value, _TRACE_KEYS)
        self.digest = xxh3_128_digest(canonical(self.value))

    @cached_property
    def shape(self) -> Shape:
        return shape_of(canonical(self.value).decode())

    @cached_property
    def shape_digest(self) -> bytes:
        return xxh3_64_digest("\0".join(self.shape.fixed).encode())

    def _tidied(self, value: Any, volatile: frozenset[str]) -> Any:
        if type(value) is list:
            return [self._tidied(item, _TRACE_KEYS) for item in value]
        if type(value) is not dict:
            return value
        if value.get(TAG) == "opaque":
            return {TAG: "opaque", "type": value.get("type")}
        kept = {}
        for key, item in value.items():
            if key in volatile:
                self.dropped[key] = as_text(item)
            elif key not in _META_FIELDS:
                kept[key] = self._tidied(item, _TRACE_KEYS)
            elif (meta := self._tidied(item, _META_KEYS)) not in (None, {}):
                kept[key] = meta
        return kept


class Request(NamedTuple):
    head: Piece
    """The kind of call, its name and its path."""
    fields: dict[str, Piece | list[Piece]]
    cache_key: str | None = None

    def pieces(self) -> list[Piece]:
        pieces = [self.head]
        for content in self.fields.values():
            pieces += content if isinstance(content, list) else [content]
        return pieces

    def key(self) -> bytes:
        """Equal for equal requests."""
        return self._hash([piece.digest for piece in self.pieces()])

    def shape_key(self) -> bytes:
        """Equal for requests that differ only in what looks volatile."""
        return self._hash([piece.shape_digest for piece in self.pieces()])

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


def _request(kind: str, name: str, path: str | None, nested: bool, fields: dict[str, Any]) -> Request:
    cache_key = fields.pop(_CACHE_KEY, None)
    head = Piece({"kind": kind, "name": name, "path": path, "inside another step": nested})
    return Request(head, dict(sorted(fields.items())), cache_key and as_text(cache_key.value))


class RecordedRequests:
    def __init__(self, tape: Tape) -> None:
        tables = Tables(tape.events).pieces
        self._tables = {table: [Piece(value) for value in values] for table, values in tables.items()}

    def read(self, take: Take) -> Request:
        body = loads(take.request)
        if take.kind == "llm" and isinstance(body, dict):
            fields = {field: self._resolve(value) for field, value in body.items()}
        else:
            fields = {"": Piece(body)}
        return _request(take.kind, take.name, take.path, take.inside is not None, fields)

    def _resolve(self, value: Any) -> Piece | list[Piece]:
        if not is_reference(value):
            return [Piece(item) for item in value] if isinstance(value, list) else Piece(value)
        table, pieces = self._tables.get(value["table"], []), []
        for start, stop in value["ranges"]:
            pieces += table[start:stop]
        return pieces[0] if value[TAG] == "piece" and pieces else pieces


class LiveRequests:
    def __init__(self) -> None:
        self.originals: dict[str, str] = {}
        """The value behind each stand-in of the live requests so far."""
        self._known: dict[tuple[str | None, bytes], Piece] = {}

    def read(self, call: Call, payload: bytes | None = None) -> Request:
        """`payload` takes the place of the call's own."""
        redactor, payload = call.recorder.content.redactor, payload or call.payload
        if call.kind == "llm":
            fields = {name: self._field(name, raw, redactor) for name, raw in split_object(payload).items()}
        else:
            fields = {"": Piece(self._redacted(loads(payload), redactor))}
        return _request(call.kind, call.name, call.attrs.get("path"), call.parent.within is not None, fields)

    def _field(self, name: str, raw: Raw, redactor: Redactor) -> Piece | list[Piece]:
        if bytes(memoryview(raw)[:1]) != b"[":
            return self._piece(name, raw, redactor)
        known = self._known.get
        return [
            known((None, xxh3_128_digest(item))) or self._piece(None, item, redactor)
            for item in _split_list(raw)
        ]

    def _piece(self, field: str | None, raw: Raw, redactor: Redactor) -> Piece:
        if (key := (field, xxh3_128_digest(raw))) not in self._known:
            # The name of a field tells the redactor about its value.
            redacted = self._redacted({field or "": loads(raw)}, redactor)
            self._known[key] = Piece(*redacted.values())
        return self._known[key]

    def _redacted(self, value: Any, redactor: Redactor) -> Any:
        if (redacted := redactor.json(data := dumps(value))) is data:
            return value
        self.originals |= redactor.replacements(data)
        return loads(redacted)

"""Finds the program's own copy of a secret that, when recorded, only a result named.

A rerun is served the stand-in, and so its redactor never meets the value beside its name.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from backtrail.jsontext import dumps, loads
from backtrail.redact.echoes import Echoes, is_distinctive
from backtrail.redact.rule import Hit
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.replay.live_values import only_received

if TYPE_CHECKING:
    from backtrail.model.run import Run

SUSPECTED = "suspected"
"""The kind of a value that stands where a secret did, under a key that cannot tell if it is the same."""

_WORDS = (rb"\w{6,}", rb"[\w-]{6,}", rb"[\w.+/~-]{6,}=*", rb"""[^\s"'`]{6,}""")
_ESCAPE = rb"\\+(?:u[0-9a-fA-F]{4}|.)"
_BEFORE_CHARS, _AFTER_CHARS, _LEAST_BEFORE_CHARS = 16, 3, 4
_MIN_BYTES, _MAX_BYTES = 6, 4096
_MAX_PLACES = 64


class Received(msgspec.Struct):
    stand_ins: set[str]
    text: str
    """All that the run holds. What is in clear here must stay so, or it would not match."""


def received_secrets(run: "Run") -> Received | None:
    stand_ins = {text for text in only_received(run) if find_stand_ins(text)[0].kind == "secret"}
    bodies = [event.body for event in run.events]
    # Only a rerun's own record can hold these.
    for body in bodies if run.parent_run_id else ():
        stand_ins.update(re.findall(rf"redacted-{SUSPECTED}-\w{{12}}", bytes(body).decode()))
    return Received(stand_ins, b"\n".join(bodies).decode()) if stand_ins else None


class Copies:
    def __init__(
        self, received: Received, same_key: Callable[[], bool], is_volatile: Callable[[str], bool]
    ) -> None:
        self._stand_ins, self._recorded = received.stand_ins, received.text.encode()
        self._same_key, self._is_volatile = same_key, is_volatile
        self._kinds = ("key", SUSPECTED) if SUSPECTED in "".join(self._stand_ins) else ("key",)
        self._kind_of = lru_cache(maxsize=100_000)(self._tested)
        self._found: dict[str, str] = {}
        self._echoes = Echoes()

    def find(self, data: bytes, hits: list[Hit], stand_in: Callable[[str, str], str]) -> list[Hit]:
        """The places in `data` that `hits` leave in clear."""
        data, found = bytes(data), {}
        if self._same_key():
            plain = re.sub(_ESCAPE, b" ", data)
            words = {word.rstrip(b".") for pattern in _WORDS for word in set(re.findall(pattern, plain))}
            for spelling in words.union(self._in_recorded_places(data)):
                if len(spelling) <= _MAX_BYTES and (kind := self._kind_of(spelling, stand_in)):
                    found[_unescaped(spelling)] = kind
        else:
            values = map(_unescaped, self._in_recorded_places(data))
            found = {value: SUSPECTED for value in values if self._is_suspect(value, hits)}
        self._found.update(found)
        self._echoes.note([Hit(0, 0, "key", value) for value in found])
        return [
            hit._replace(kind=self._found[hit.value])
            for hit in self._echoes.scan(data)
            if not any(other.start < hit.end and hit.start < other.end for other in hits)
        ]

    def _tested(self, spelling: bytes, stand_in: Callable[[str, str], str]) -> str | None:
        value = _unescaped(spelling)
        kinds = (kind for kind in self._kinds if stand_in(kind, value) in self._stand_ins)
        return next((kind for kind in kinds if self._is_new(value)), None)

    def _is_suspect(self, value: str, hits: list[Hit]) -> bool:
        """Only what would keep its call from matching anyway."""
        if re.search(r'[\s"]', value) or any(hit.value in value for hit in hits) or find_stand_ins(value):
            return False
        return not self._is_volatile(value) and self._is_new(value)

    def _is_new(self, value: str) -> bool:
        return is_distinctive(value) and dumps(value)[1:-1] not in self._recorded

    def _in_recorded_places(self, data: bytes) -> Iterator[bytes]:
        """A secret may hold any character, so that only its surroundings show where it ends."""
        for before, after in self._places:
            start = 0
            while (start := data.find(before, start)) >= 0:
                start += len(before)
                if (end := data.find(after, start, start + _MAX_BYTES)) >= start + _MIN_BYTES:
                    yield data[start:end]

    @cached_property
    def _places(self) -> list[tuple[bytes, bytes]]:
        places: dict[tuple[bytes, bytes], None] = {}
        for line in self._recorded.decode().split("\n"):
            for start, end, _, text in find_stand_ins(line):
                before = line[max(0, start - _BEFORE_CHARS) : start]
                after = re.sub('(?<=").*', "", line[end : end + _AFTER_CHARS])
                if text in self._stand_ins and len(before) >= _LEAST_BEFORE_CHARS and after:
                    places[before.encode(), after.encode()] = None
        return list(islice(places, _MAX_PLACES))


def _unescaped(spelling: bytes) -> str:
    with suppress(ValueError):
        return str(loads(b'"%s"' % spelling))
    return ""

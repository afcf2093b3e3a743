"""Finds the recorded call that a live one repeats: by the hash of its content, or else of its shape."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from backtrail.record.seam import Call
from backtrail.replay.difference import first_difference
from backtrail.replay.directors.requests import Piece, RecordedRequests, Request
from backtrail.replay.halting import Stop
from backtrail.replay.tape import Take, Tape
from backtrail.replay.volatile import Bindings, Forgiven

_CREATE_NEW = os.O_CREAT | os.O_EXCL
_MAX_COMPARED = 200
"""How many recorded calls are weighed as the nearest to a miss."""


class Match(NamedTuple):
    take: Take
    forgiven: list[Forgiven]


class Matcher:
    def __init__(self, tape: Tape, bindings: Bindings, claims_folder: str | None) -> None:
        """The processes of one rerun share `claims_folder`, so that each take answers one call in all."""
        self.recorded = RecordedRequests(tape)
        self._takes = tape.takes
        self._places = {take.id: place for place, take in enumerate(tape.takes)}
        self._bindings = bindings
        self._claims_folder = claims_folder
        self._used: set[str] = set()
        self._agreed: set[tuple[Piece, Piece]] = set()
        # Each is built when the one before it first fails, so most replays pay only for the first.
        self._by_text, self._by_content, self._by_shape = (
            _Index(self._takes, self.recorded, key)
            for key in (Request.text_key, Request.key, Request.shape_key)
        )

    def unused(self, request: Request) -> Iterator[Match]:
        """The takes that could answer: exact ones first, and equal ones in recorded order."""
        for index in (self._by_text, self._by_content):
            for take in index.unused(request, self._used):
                is_plain = index is self._by_text and request.cache_key is None
                yield Match(
                    take, [] if is_plain else _dropped_keys(self.recorded.read(take), request, self._agreed)
                )
        yield from self._forgiving(self._by_shape.unused(request, self._used), request)

    def used(self, request: Request) -> Match | None:
        """The last take that could have answered, had it not been used already."""
        takes = reversed(self._by_shape.all(request))
        return next(self._forgiving(filter(self.is_used, takes), request), None)

    def claim(self, request: Request) -> Match | None:
        """Use up the first take that can answer."""
        return next((match for match in self.unused(request) if self.use(match, request)), None)

    def use(self, match: Match, request: Request | None = None) -> bool:
        """Use up a take, unless another process has. Give the `request` if it matched by content."""
        self._used.add(match.take.id)
        if self._claims_folder:
            try:
                os.close(os.open(f"{self._claims_folder}{os.sep}{self._places[match.take.id]}", _CREATE_NEW))
            except FileExistsError:
                return False
        self._bindings.bind(match.forgiven)
        if request and match.forgiven:
            self._agreed.update(zip(self.recorded.read(match.take).pieces, request.pieces, strict=True))
        return True

    def discard(self, takes: Iterable[Take]) -> None:
        self._used.update(take.id for take in takes)

    def is_used(self, take: Take) -> bool:
        return take.id in self._used

    def _nearest(self, request: Request) -> Take | None:
        """The unused take that a request was most likely meant to be."""
        head, digests = request.head.value, {piece.shape_digest for piece in request.pieces}
        unused = [take for take in self._takes if not self.is_used(take) and take.kind == head["kind"]]
        unused = [take for take in unused if bool(take.inside) == head["inside another step"]]
        named = [take for take in unused if take.name == head["name"]] or unused
        # Only those that ran alongside the first can be due yet.
        due = [take for take in islice(named, _MAX_COMPARED) if take is named[0] or take.overlaps(named[0])]

        def distance(take: Take) -> tuple[int, float]:
            from rapidfuzz.fuzz import ratio

            recorded = self.recorded.read(take)
            apart = digests ^ {piece.shape_digest for piece in recorded.pieces}
            return len(apart), -ratio(*(str(side.value())[-2000:] for side in (recorded, request)))

        return min(due, key=distance) if len(due) > 1 else next(iter(due), None)

    def miss(self, call: Call, request: Request) -> Stop:
        """Why no take answers `call`."""
        tool = call.name if call.kind == "tool" else None
        nearest, used = self._nearest(request), self.used(request)
        if used and (nearest is None or nearest.name != call.name):
            message = (
                f"{call.name} was called once more than was recorded, with the input of {_named(used.take)}."
            )
            return Stop(kind="miss", message=message, step=used.take.number or None, tool=tool)
        if nearest is None:
            return Stop(
                kind="miss", message=f"The recording holds no further call like {call.name}.", tool=tool
            )
        recorded, live = self.recorded.read(nearest).value(), request.value()
        difference = first_difference(recorded.pop("body"), live.pop("body"), self._bindings)
        if difference is None or nearest.name != call.name:
            difference = first_difference(recorded, live, self._bindings)
        message = f"This call to {call.name} was not recorded. The nearest is {_named(nearest)}."
        return Stop(
            kind="miss", message=message, step=nearest.number or None, tool=tool, difference=difference
        )

    def _forgiving(self, takes: Iterable[Take], request: Request) -> Iterator[Match]:
        live = request.pieces
        for take in takes:
            recorded = self.recorded.read(take)
            forgiven = self._bindings.check(
                tokens
                for pair in zip(recorded.pieces, live, strict=True)
                if pair not in self._agreed
                for tokens in zip(pair[0].shape.tokens, pair[1].shape.tokens, strict=True)
            )
            if forgiven is not None:
                yield Match(take, forgiven + _dropped_keys(recorded, request, self._agreed))


class _Index:
    def __init__(
        self, takes: list[Take], recorded: RecordedRequests, key: Callable[[Request], bytes]
    ) -> None:
        self._takes, self._recorded, self._key = takes, recorded, key
        self._first_unused: dict[bytes, int] = {}

    def all(self, request: Request) -> list[Take]:
        return self._by_key.get(self._key(request), [])

    def unused(self, request: Request, used: set[str]) -> Iterator[Take]:
        takes = self._by_key.get(key := self._key(request), [])
        first = self._first_unused.get(key, 0)
        while first < len(takes) and takes[first].id in used:
            first = self._first_unused[key] = first + 1
        return (takes[place] for place in range(first, len(takes)) if takes[place].id not in used)

    @cached_property
    def _by_key(self) -> dict[bytes, list[Take]]:
        by_key = defaultdict(list)
        for take in self._takes:
            by_key[self._key(self._recorded.read(take))].append(take)
        return by_key


def _dropped_keys(recorded: Request, live: Request, agreed: set[tuple[Piece, Piece]]) -> list[Forgiven]:
    pairs = [(recorded.cache_key, live.cache_key)]
    for was, now in zip(recorded.pieces, live.pieces, strict=True):
        if was is not now and was.dropped != now.dropped and (was, now) not in agreed:
            pairs += [(was.dropped.get(key), now.dropped.get(key)) for key in was.dropped | now.dropped]
    return [Forgiven("trace or cache key", was or "", now or "") for was, now in pairs if was != now]


def _named(take: Take) -> str:
    return f"step {take.number}" if take.number else take.name

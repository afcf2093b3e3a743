"""The parts of a request that may rightly differ between two equal runs, and when they are forgiven."""

import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from string import hexdigits
from typing import Any, Literal, NamedTuple

import msgspec

from backtrail.analysis import periods
from backtrail.analysis.periods import Period
from backtrail.redact.stand_ins import SECRET_KINDS, find_stand_ins
from backtrail.replay.swapping import swapped

_INVENTED_CALL_ID = ("call_", "pyd_ai_")
_CALL_ID = rf"(?:{'|'.join(_INVENTED_CALL_ID)})[0-9a-f]{{20,32}}"
_HEX_ID = r"[0-9a-fA-F]{8,}(?:-[0-9a-fA-F]{4,12})*"
_STAMPED = r"[a-fA-F]+(?:\d{10}\.\d+|20\d{6}[T_-]\d{6}\b)"
"""A timestamp that `_HEX_ID` would cut short, as after the D of `ORD20270104_093000`."""
_UUID_MAKERS = frozenset({"uuid1", "uuid4", "uuid6", "uuid7", "uuid8"})
_LEAST_DIGITS = 8

Reason = Literal["uuid", "call id", "time", "credential", "stand-in", "trace or cache key"]


class Forgiven(msgspec.Struct, frozen=True):
    reason: Reason
    recorded: str
    live: str


class Shape(NamedTuple):
    """A text, cut at everything that looks volatile. Whether it really is, `Bindings` decides."""

    fixed: list[str]
    tokens: list[str]
    """One between each two fixed parts."""


def shape_of(text: str) -> Shape:
    shape, position = Shape([], []), 0
    for start, end in _token_spans(text):
        shape.fixed.append(text[position:start])
        shape.tokens.append(text[start:end])
        position = end
    shape.fixed.append(text[position:])
    return shape


def _token_spans(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    for stand_in in (*find_stand_ins(text), None):
        yield from _spans_between(text, position, stand_in.start if stand_in else len(text))
        if stand_in:
            yield stand_in.start, stand_in.end
            position = stand_in.end


def _spans_between(text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
    done = start
    for found in _pattern().finditer(text[start:stop]):
        begin, end = start + found.start(), start + found.end()
        if begin < done:
            continue
        # A moment must not take the digits that an id happens to start with, as from `7:34e56789`.
        if end < stop and text[end] in hexdigits:
            cut = begin + len(text[begin:end].rstrip(hexdigits))
            if begin < cut < end and (whole := re.compile(_HEX_ID).match(text, cut, stop)):
                yield from _spans_between(text, begin, cut)
                begin, end = whole.span()
        yield begin, end
        done = end


@cache
def _pattern() -> Any:
    import re2

    return re2.compile("|".join((_CALL_ID, periods.PATTERN, _STAMPED, _HEX_ID)))


def moment_in(token: str) -> str:
    """A token without the letters that read as hex digits beside a timestamp, as in `ORD20270104A`."""
    bare = token.strip("abcdefABCDEF-")
    return bare if re.match(r"\d{8}", bare) else token


def stand_in_kind(token: str) -> str | None:
    return next((found.kind for found in find_stand_ins(token)), None)


class FreshUuids:
    """The UUIDs that a process was seen to generate."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.all: list[str] = []
        """As 32 hex digits each."""
        self._by_end: dict[str, list[str]] = defaultdict(list)
        for digits in known:
            self._add(digits)

    def explains(self, recorded: str, live: str) -> bool:
        """Whether `live` differs only where it holds one of them, or its start or end, as short ids do.

        What is joined to an id may read as more digits, as the D of `ORD1A2B3C4D` does.
        """
        was, now = (text.replace("-", "").lower() for text in (recorded, live))
        if len(recorded) != len(live) or len(was) != len(now):
            return False
        differing = [place for place, digit in enumerate(now) if digit != was[place]]
        for place in range(len(now)):
            for whole in self._by_end.get(end := now[place : place + _LEAST_DIGITS], ()):
                made = dict(enumerate(whole, place - whole.index(end)))
                if all(made.get(other) == now[other] for other in differing):
                    return True
        return False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The class is hooked, and not `uuid4`, which modules may have imported by name already."""

        def noting(made: uuid.UUID) -> uuid.UUID:
            if sys._getframe(2).f_code.co_name in _UUID_MAKERS:
                self._add(made.hex)
            return made

        def init(made: uuid.UUID, *args: Any, **kwargs: Any) -> None:
            plain_init(made, *args, **kwargs)
            noting(made)

        plain_init = uuid.UUID.__init__
        with ExitStack() as stack:
            stack.enter_context(swapped(uuid.UUID, "__init__", init))
            # From Python 3.14 the generators skip the constructor.
            if from_int := getattr(uuid.UUID, "_from_int", None):
                hooked = classmethod(lambda cls, value: noting(from_int.__func__(cls, value)))
                stack.enter_context(swapped(uuid.UUID, "_from_int", hooked))
            yield

    def _add(self, digits: str) -> None:
        self.all.append(digits)
        self._by_end[digits[:_LEAST_DIGITS]].append(digits)
        self._by_end[digits[-_LEAST_DIGITS:]].append(digits)


class Bindings:
    """Which live token stands where each recorded one did. Ids and stand-ins pair one to one."""

    def __init__(
        self,
        *,
        recorded_period: Period,
        live_period: Callable[[], Period],
        fresh_uuids: FreshUuids,
        same_key: Callable[[], bool],
    ) -> None:
        """With the `same_key`, one value has one stand-in on both sides, so another is another value."""
        self._recorded_period = recorded_period
        self._live_period = live_period
        self._fresh_uuids = fresh_uuids
        self._same_key = same_key
        self.live_of: dict[str, str] = {}
        self._recorded_of: dict[str, str] = {}
        self.forgiven: dict[Forgiven, None] = {}
        """Each difference so far, once and in order."""

    def check(self, pairs: Iterable[tuple[str, str]]) -> list[Forgiven] | None:
        """Why each difference in these (recorded, live) pairs is forgiven, or `None` if one is not."""
        forgiven: list[Forgiven] = []
        live_of: dict[str, str] = {}
        recorded_of: dict[str, str] = {}
        for recorded, live in dict.fromkeys(pairs):
            # An id that the model gave pairs with itself, so that swapping two of them is caught.
            if recorded == live and not live.startswith(_INVENTED_CALL_ID):
                continue
            if (reason := self._reason(recorded, live)) is None:
                return None
            if reason not in ("time", "credential"):
                if live_of.setdefault(recorded, self.live_of.get(recorded, live)) != live:
                    return None
                if recorded_of.setdefault(live, self._recorded_of.get(live, recorded)) != recorded:
                    return None
            forgiven.append(Forgiven(reason, recorded, live))
        return forgiven

    def bind(self, forgiven: Iterable[Forgiven]) -> None:
        for pair in forgiven:
            if pair.recorded != pair.live:
                self.forgiven[pair] = None
            if pair.reason in ("time", "trace or cache key"):
                continue
            spellings = [(pair.recorded, pair.live)]
            if pair.reason == "uuid" and len(digits := pair.live.replace("-", "")) == 32:
                recorded = pair.recorded.replace("-", "")
                spellings += [(recorded, digits), (_dashed(recorded), _dashed(digits))]
            for recorded, live in spellings:
                self.live_of[recorded], self._recorded_of[live] = live, recorded

    def is_fresh(self, text: str) -> bool:
        """Whether live text holds an id or a moment of this execution's own."""
        is_made, period = self._fresh_uuids.explains, self._live_period()
        return any(
            token.startswith(_INVENTED_CALL_ID) or is_made(token, token) or period.owns(moment_in(token))
            for token in shape_of(text).tokens
        )

    def _reason(self, recorded: str, live: str) -> Reason | None:
        if live.startswith(_INVENTED_CALL_ID) and recorded.startswith(_INVENTED_CALL_ID):
            return "call id"
        if self._fresh_uuids.explains(recorded, live):
            return "uuid"
        kinds = {stand_in_kind(recorded), stand_in_kind(live)}
        if kinds == {None}:
            was, now = moment_in(recorded), moment_in(live)
            is_own = self._recorded_period.owns(was) and self._live_period().owns(now)
            return "time" if is_own and recorded.replace(was, now) == live else None
        if kinds <= SECRET_KINDS:
            return "credential"
        return "stand-in" if len(kinds) == 1 and not self._same_key() else None


def _dashed(digits: str) -> str:
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))

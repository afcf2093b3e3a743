"""The UUIDs that a process was seen to generate."""

import sys
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from backtrail.replay.swapping import swapped

_FRESH = frozenset({"uuid1", "uuid4", "uuid6", "uuid7", "uuid8"})
_LEAST_DIGITS = 8


class FreshUuids:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self.all: list[str] = []
        """As 32 hex digits each."""
        self._by_end: dict[str, list[str]] = defaultdict(list)
        for digits in known:
            self._add(digits)

    def holds(self, text: str) -> bool:
        """Whether `text` is one of them, or the start or end of one, as short ids often are."""
        digits = text.replace("-", "").lower()
        starts, ends = (
            self._by_end.get(end, ()) for end in (digits[:_LEAST_DIGITS], digits[-_LEAST_DIGITS:])
        )
        return any(whole.startswith(digits) or whole.endswith(digits) for whole in (*starts, *ends))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The class is hooked, and not `uuid4`, which modules may have imported by name already."""

        def noting(made: uuid.UUID) -> uuid.UUID:
            if sys._getframe(2).f_code.co_name in _FRESH:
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

"""Trouble that leaves the stored runs readable, and is therefore said and not raised."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from backtrail.store.base import StoreUnwritableError


def say(message: str) -> None:
    print(f"backtrail: {message}", file=sys.stderr)


class Notices:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._said: set[object] = set()

    def warn(self, message: str, topic: object = None) -> None:
        """Say `message`, unless it or something else on `topic` was said before."""
        if (topic or message) not in self._said:
            self._said.add(topic or message)
            self._say(message)

    @contextmanager
    def as_far_as_possible(self) -> Iterator[None]:
        """A reader goes on with what is stored, if the store takes nothing more."""
        try:
            yield
        except StoreUnwritableError as error:
            self.warn(
                f"{error} Nothing is lost, but lists lack the newest runs until that is fixed.", "unwritable"
            )

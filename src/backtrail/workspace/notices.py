"""What a workspace tells its user: progress, and trouble that leaves the stored runs readable."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from backtrail.store.base import StoreUnwritableError

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Given what is being done and to how many runs, it yields a function to tell of each so many more."""


def say(message: str) -> None:
    print(f"backtrail: {message}", file=sys.stderr)


def silently(doing: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda done: None)


class Notices:
    def __init__(self, say: Callable[[str], None], progress: Progress) -> None:
        self.progress = progress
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

"""Where a server keeps what it receives while an erasure rewrites SQLite's file, which shuts writers out."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing

from backtrail.settings import Settings
from backtrail.store.interface import Store
from backtrail.store.segments import Stored
from backtrail.store.tombstones import erased_among
from backtrail.workspace.turns import is_taken

_BATCH_SEGMENTS = 1000
_BATCH_BYTES = 4 * 2**20


class Inbox:
    """A small store of its own, and so as durable as the main one. Nothing is read from it in place."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._folder = settings.home_path / "inbox"

    @property
    def is_needed(self) -> bool:
        return not self._settings.store and is_taken(self._settings.home_path, "erase")

    def append(self, segments: Sequence[Stored]) -> None:
        erased = erased_among(self._store, {segment.run_id for segment in segments})
        with self._open() as inbox:
            inbox.append([segment for segment in segments if segment.run_id not in erased])

    def empty(self, *, scrub: bool = False) -> None:
        """Move all that waits to the main store. Doing so twice, or at once with others, changes nothing."""
        if not self._folder.exists():
            return
        with self._open() as inbox:
            seq = 0
            while segments := inbox.stored_after(seq, _BATCH_SEGMENTS, _BATCH_BYTES):
                self._store.append(segments)
                seq = segments[-1].seq
                inbox.delete(list({segment.run_id for segment in segments}), lambda _: {}, up_to=seq)
            if seq or scrub:
                inbox.reclaim(scrub=scrub)

    def _open(self) -> AbstractContextManager[Store]:
        from backtrail.store.sqlite import SqliteStore

        return closing(SqliteStore(self._folder))

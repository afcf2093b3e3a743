"""How far through the store a destination has been sent."""

from xxhash import xxh3_64_hexdigest

from backtrail.store.interface import Store
from backtrail.store.segments import Stored

_BATCH_BYTES = 8 * 2**20


class Cursor:
    def __init__(self, store: Store, destination: str) -> None:
        self._store = store
        # An address can hold a credential.
        self._key = f"cursor {xxh3_64_hexdigest(destination.encode())}"

    def waiting(self, limit: int = 200) -> list[Stored]:
        """The next segments to send, oldest first."""
        return self._store.stored_after(self._position(), limit, _BATCH_BYTES)

    def is_held_back(self, member: str) -> bool:
        """Whether the store keeps some of a data folder's segments from being sent just yet."""
        return self._store.holds_back(member, self._position())

    def move_past(self, sent: Stored) -> None:
        if sent.seq > self._position():
            self._store.set_state(self._key, str(sent.seq))

    def _position(self) -> int:
        return int(self._store.state(self._key) or 0)

"""The runs that were erased, so that a machine that still holds one cannot bring it back."""

import time
from collections.abc import Collection

from xxhash import xxh3_64_hexdigest

from backtrail.store.interface import Store

KEY_PREFIX = "erased "


def mark_erased(store: Store, run_ids: Collection[str]) -> None:
    store.set_state(f"{KEY_PREFIX}{time.time_ns()}", " ".join(map(_mark, run_ids)))


class Tombstones:
    """Reads each erasure once, whichever process made it."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._marks: set[str] = set()

    def among(self, store: Store, run_ids: Collection[str]) -> set[str]:
        for (key,) in store.rows("SELECT key FROM state WHERE key LIKE ?", [f"{KEY_PREFIX}%"]):
            if key not in self._keys:
                self._marks.update((store.state(key) or "").split())
                self._keys.add(key)
        return {run_id for run_id in run_ids if _mark(run_id) in self._marks}


def _mark(run_id: str) -> str:
    return xxh3_64_hexdigest(run_id.encode())

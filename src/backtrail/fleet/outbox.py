"""A machine's own store as its outbox: what waits for the server, and what may go.

Nothing is copied for shipping. A cursor says how far the server has acknowledged the store's segments.
"""

import math
import time
from collections.abc import Iterator, Sequence

import msgspec

from backtrail.store import folding
from backtrail.store.segments import Stored
from backtrail.workspace import Workspace
from backtrail.workspace.indexing import batches

_DROPS = "dropped runs"
_READ_SEGMENTS = 2000
_READ_BYTES = 4 * 2**20
_DELETE_RUNS = 500
_FILL_TO = 0.95
"""Of the cap, after runs were dropped. The room that is left spares doing it again at every pass."""


class _Drops(msgspec.Struct):
    total: int = 0
    deleting: list[str] = []
    """Counted already. Whoever comes next deletes them, so a kill cannot make the total wrong."""


class Outbox:
    """Only what the folder recorded or annotated counts. Imported and pulled runs stay where they are."""

    def __init__(self, workspace: Workspace, address: str) -> None:
        self._workspace = workspace
        self._cursor_key = f"shipped to {address}"
        self._history_key = f"history before {address}"

    def unshipped(self) -> Iterator[list[Stored]]:
        """Some megabytes at a time. Asking for the next acknowledges the last."""
        store = self._workspace.store
        while segments := store.stored_after(self._cursor(), _READ_SEGMENTS, _READ_BYTES):
            yield [segment for segment in segments if segment.machine]
            store.set_state(self._cursor_key, str(segments[-1].seq))

    def begin(self, *, again: bool) -> None:
        """What the store holds by now is not subject to the cap: a mistyped token must not cost a history."""
        store = self._workspace.store
        if again or store.state(self._history_key) is None:
            store.set_states({self._history_key: str(store.last_seq()), self._cursor_key: "0"})

    def waiting_runs(self) -> int:
        return self._measure("count(DISTINCT run_id)", self._cursor())

    def dropped_runs(self) -> int:
        """Since the folder was made."""
        return self._finish_dropping().total

    def enforce_cap(self) -> int:
        """Drop the oldest waiting runs if they take too much. Return how many went."""
        cap = self._workspace.settings.max_unshipped_mb * 2**20 or math.inf
        after = max(self._cursor(), int(self._workspace.store.state(self._history_key) or 0))
        if (size_bytes := self._measure("sum(stop - start)", after)) <= cap:
            return 0
        excess, chosen = size_bytes - cap * _FILL_TO, []
        # Not a run of which the server has the start: it would stay `running` there for ever.
        for run_id, run_bytes in self._finished("min(seq) > ?", [after]):
            if excess > 0:
                chosen.append(run_id)
                excess -= run_bytes
        for batch in batches(chosen, _DELETE_RUNS):
            self._save(_Drops(self.dropped_runs() + len(batch), list(batch)))
            self._finish_dropping()
        return len(chosen)

    def remove_shipped(self) -> None:
        """Delete the local copy of each run that the server has had in full for long enough."""
        before = time.time() - self._workspace.settings.keep_shipped_hours * 3600
        shipped = self._finished("max(seq) <= ? AND max(time) < ?", [cursor := self._cursor(), before])
        self._delete([run_id for run_id, _ in shipped], up_to=cursor)

    def _measure(self, total: str, after: int) -> int:
        query = f"SELECT {total} FROM segments WHERE seq > ? AND machine != ''"
        return self._workspace.store.rows(query, [after])[0][0] or 0

    def _finished(self, having: str, params: Sequence[float]) -> list[tuple[str, int]]:
        """The runs that were recorded here and have no journal left, oldest first, with their sizes."""
        store = self._workspace.store
        unfolded = {journal.run_id for journal in folding.list_journals(self._workspace.settings.home_path)}
        rows = store.rows(
            f"SELECT run_id, sum(stop - start) FROM segments GROUP BY run_id "
            f"HAVING min(machine) != '' AND {having} ORDER BY min(time), min(seq)",
            params,
        )
        return [(run_id, size_bytes) for run_id, size_bytes in rows if run_id not in unfolded]

    def _finish_dropping(self) -> _Drops:
        drops = msgspec.json.decode(self._workspace.store.state(_DROPS) or "{}", type=_Drops)
        if drops.deleting:
            self._delete(drops.deleting)
            self._save(drops := _Drops(drops.total))
        return drops

    def _save(self, drops: _Drops) -> None:
        self._workspace.store.set_state(_DROPS, msgspec.json.encode(drops).decode())

    def _delete(self, run_ids: Sequence[str], up_to: int | None = None) -> None:
        for batch in batches(run_ids, _DELETE_RUNS):
            self._workspace.store.delete(batch, self._workspace.indexer.words, up_to=up_to)
            self._workspace.store.reclaim()

    def _cursor(self) -> int:
        return int(self._workspace.store.state(self._cursor_key) or 0)

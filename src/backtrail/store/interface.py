"""The little that a store must do itself. Queries are written once, in SQL that both engines read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from backtrail.errors import BacktrailError
from backtrail.store.segments import Stored

if TYPE_CHECKING:
    from backtrail.store.entries import Entry

DAY_S = 86_400
VIEWS = ("runs", "steps", "findings", "scores", "labels")
ONLY_SELECT = "Only a single SELECT over the store's own tables can be run."
VIEWS_HINT = "`backtrail sql` with no query lists the views and their columns."

WordsOf = Callable[[Collection[str]], dict[str, set[int]]]
"""Gives the hashes of the words in each of some stored runs."""


class Sql(NamedTuple):
    """A condition, with a value for each `?` in it."""

    text: str
    params: Sequence[Any] = ()


ALL_RUNS = Sql("1")


def all_of(conditions: Iterable[Sql]) -> Sql:
    parts = [*conditions] or [ALL_RUNS]
    return Sql(" AND ".join(part.text for part in parts), [value for part in parts for value in part.params])


def starting_with(column: str, prefix: str) -> Sql:
    return Sql(f"{column} >= ? AND {column} < ?", [prefix, prefix + "\U0010ffff"])


class Label(NamedTuple):
    """Something by which runs are filtered or grouped: a tag, a kind of finding, a tool."""

    kind: str
    value: str


class Wanted(NamedTuple):
    """Words that a run must all have, in the terms of `store.words`."""

    hashes: Collection[int]
    phrases: Sequence[bytes] = ()
    """Pieces of wording, for the words that must stand together."""


AnyWords = Sequence[Wanted]
"""A run matches if it has any one of these."""


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]


def storable(value: Any) -> Any:
    """Text from a command line can hold lone surrogates, which no stored text does."""
    if isinstance(value, tuple):
        return tuple(map(storable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def check_version(found: int, known: int, where: str) -> None:
    if found > known:
        raise BacktrailError(
            f"{where} has store format {found}, and this release reads up to {known}. "
            "Upgrade Backtrail to open it."
        )


class Store(ABC):
    """Any number of threads and processes may use one at once.

    Segments are the truth. All else is derived from them, and a run is *pending* until that is done.
    """

    def snapshot(self) -> AbstractContextManager[object]:
        """Within it, this thread's queries see one state of the store, if the engine can hold one."""
        return nullcontext()

    # Segments

    @abstractmethod
    def append(self, segments: Sequence[Stored]) -> None:
        """Durable on return, and idempotent. The runs that it adds to become pending. Erased ones stay so."""

    @abstractmethod
    def outline(self, run_ids: Collection[str]) -> list[Stored]:
        """The segments of these runs, without their lines."""

    @abstractmethod
    def read(self, run_ids: Collection[str]) -> Iterator[list[Stored]]:
        """The segments of each of these runs that exists, in the order of `run_ids`."""

    @abstractmethod
    def stored_after(self, seq: int, limit: int, max_bytes: int) -> list[Stored]:
        """The next segments in order of storing. No later call finds one before the last of them."""

    def last_seq(self) -> int:
        return int(self.rows("SELECT max(seq) FROM segments")[0][0] or 0)

    # State

    @abstractmethod
    def states(self, keys: Sql) -> dict[str, str]:
        """The values whose `key` meets a condition."""

    @abstractmethod
    def set_states(self, values: Mapping[str, str]) -> None:
        """An empty value removes its key."""

    def state(self, key: str) -> str | None:
        return self.states(Sql("key = ?", [key])).get(key)

    def set_state(self, key: str, value: str) -> None:
        self.set_states({key: value})

    def states_under(self, prefix: str) -> dict[str, str]:
        return self.states(starting_with("key", prefix))

    def utc_offset_s(self) -> int:
        """Days are cut at midnight where the store was made, so that all its readers agree on them."""
        return int(self.state("utc_offset_s") or 0)

    # Among the data folders that use one store

    def share(self, member: str, keys: Sequence[str]) -> list[str]:
        """Those of `keys` that fall to one of the data folders that are now indexing."""
        return list(keys)

    def leads(self, member: str, job: str) -> bool:
        """Whether `job` is this data folder's. It stays with one for as long as that one goes on asking."""
        return True

    def holds_back(self, member: str, after_seq: int) -> bool:
        """Whether a data folder has later segments so new that no leader may have had a chance at them."""
        return False

    # Derived rows

    @abstractmethod
    def pending(self, among: Collection[str] | None = None) -> list[tuple[str, float]]:
        """Each pending run with a time no earlier than its start, newest first."""

    @abstractmethod
    def index(self, entries: Sequence["Entry"]) -> None:
        """Replace what was derived from these runs. One that has grown meanwhile stays pending."""

    @abstractmethod
    def versions(self) -> list[tuple[int, str]]:
        """Each `version` among the rows, with the `models` that go with it."""

    @abstractmethod
    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def source(self, child: str | None = None) -> str:
        """What to select from: `runs`, or each run with each of its `steps`, `labels` or `errors`."""

    @abstractmethod
    def among(self, column: str, values: Collection[str]) -> Sql: ...

    @abstractmethod
    def narrow(
        self, labels: Sequence[Label], hints: Sequence[Label], words: AnyWords, since: float | None
    ) -> list[Sql]:
        """Conditions for the runs that have all `labels`, and may match `words`.

        The caller checks `hints`, which are columns, and `since` itself. They may speed the search up.
        """

    @abstractmethod
    def has_step(self, condition: Sql, since: float | None) -> Sql:
        """A condition for the runs with one of `steps` that meets `condition`."""

    @abstractmethod
    def sample(self, one_in: int) -> Sql:
        """A condition for an even sample of the runs."""

    @abstractmethod
    def tallied(self) -> tuple[Sql, Sql | None]:
        """A condition for the rows of `tallies` that are true now, and one for the runs that they omit."""

    def complement(self, condition: Sql, within: Sql) -> Sql | None:
        """The other runs `within` a wider condition, if they are fewer and a snapshot holds them still."""
        return None

    @abstractmethod
    def query(self, sql: str) -> Table:
        """Run a user's query, which can change nothing."""

    # Retention

    @abstractmethod
    def is_hot(self) -> Sql:
        """A condition for the runs that are not wholly in cold storage."""

    @abstractmethod
    def freeze(self, run_ids: Collection[str]) -> None:
        """Move runs to cold storage, from where they are read as before."""

    @abstractmethod
    def delete(
        self, run_ids: Sequence[str], words_of: WordsOf, *, up_to: int | None = None, remember: bool = False
    ) -> list[str]:
        """Delete runs, each wholly or not at all, and return those that went.

        One with a segment numbered above `up_to` stays. With `remember`, daily figures stay in `history`.
        """

    def unchanged(self, run_ids: Sequence[str], up_to: int | None) -> list[str]:
        grown = () if up_to is None else {s.run_id for s in self.outline(run_ids) if s.seq > up_to}
        return [run_id for run_id in run_ids if run_id not in grown]

    @abstractmethod
    def reclaim(self, *, scrub: bool = False) -> None:
        """Give free space back to the disk. With `scrub`, no byte of a deleted run stays anywhere."""

    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

"""The runs that were erased, so that no sender and no slow reader of a journal can bring one back."""

from collections.abc import Collection, Iterable

from xxhash import xxh3_64_hexdigest

from backtrail.store.interface import Store

PREFIX = "erased "


def tombstones_for(run_ids: Iterable[str]) -> dict[str, str]:
    """To be set as state."""
    return dict.fromkeys(map(_key, run_ids), "1")


def erased_among(store: Store, run_ids: Collection[str]) -> set[str]:
    by_key = {_key(run_id): run_id for run_id in run_ids}
    return {by_key[key] for key in store.states(store.among("key", by_key))} if by_key else set()


def allow_again(store: Store, run_ids: Collection[str]) -> None:
    if erased := erased_among(store, run_ids):
        store.set_states(dict.fromkeys(map(_key, erased), ""))


def _key(run_id: str) -> str:
    return PREFIX + xxh3_64_hexdigest(run_id.encode())

"""Where runs are kept: their events, and summary rows derived from those."""

from backtrail.settings import Settings
from backtrail.store.base import Store


def open_store(settings: Settings) -> Store:
    from backtrail.store.sqlite import SqliteStore

    return SqliteStore(settings.home_path)

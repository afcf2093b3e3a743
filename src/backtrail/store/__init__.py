"""Where runs are kept: their events, and rows derived from those. `interface.Store` is what both offer."""

from typing import TYPE_CHECKING

from backtrail.errors import BacktrailError
from backtrail.settings import Settings

if TYPE_CHECKING:
    from backtrail.store.interface import Store


def open_store(settings: Settings) -> "Store":
    """The store that the settings name. SQLite makes no file until something is written."""
    if not settings.store:
        from backtrail.store.sqlite import SqliteStore

        return SqliteStore(settings.home_path)
    if not settings.store.startswith(("clickhouse://", "clickhouses://", "chdb://")):
        raise BacktrailError(
            "Bad setting: store must start with clickhouse://, clickhouses:// or chdb://. "
            "Leave it empty for SQLite."
        )
    from backtrail.store.clickhouse import ClickHouseStore

    return ClickHouseStore(settings.store)

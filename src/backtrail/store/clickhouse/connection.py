"""A connection to ClickHouse, from its URL: a server, a cluster, Cloud or the engine in process."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from backtrail.errors import BacktrailError
from backtrail.locks import is_locked
from backtrail.store.base import StoreUnavailableError, StoreUnwritableError
from backtrail.store.clickhouse.schema import Layout
from backtrail.store.interface import storable

try:
    import clickhouse_connect
    from clickhouse_connect.driver.exceptions import ClickHouseError
except ImportError:
    raise BacktrailError("A ClickHouse store needs `pip install 'backtrail[clickhouse]'`.") from None

_ENGINE_WAIT_S = 30
_OPTIONS = ("cluster", "secure", "ca_cert")
_SETTINGS = {
    # Queries hold the ids of users, which an erasure must not leave behind.
    "log_queries": 0,
    "async_insert": 0,
    # Replicated tables drop a block that they have seen before, even if its rows were deleted since.
    "insert_deduplicate": 0,
    "max_partitions_per_insert_block": 0,
    "max_query_size": 2**24,
    "mutations_sync": 2,
}
_CLUSTER_SETTINGS = {
    "distributed_foreground_insert": 1,
    "insert_quorum": "auto",
    "prefer_global_in_and_join": 1,
}
_CLOUD_SETTINGS = {"select_sequential_consistency": 1}

# It logs every failure that it also raises, and without a handler Python would print that.
logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())


class Connection:
    def __init__(self, url: str) -> None:
        self.in_process = url.startswith("chdb://")
        if self.in_process:
            self.address, self.layout = url, Layout("backtrail")
            self.client = self._start_engine(url.removeprefix("chdb://"))
        else:
            self.address, self.layout, arguments = parse_url(url)
            with self.explained():
                self.client = clickhouse_connect.get_client(**arguments)

    def rows(self, sql: str, params: Sequence[Any] = (), **options: Any) -> list[tuple[Any, ...]]:
        with self.explained():
            result = self.client.query(
                _with_placeholders(sql, params), list(map(storable, params)), **options
            )
            return list(map(tuple, result.result_rows))

    def command(self, sql: str, params: Sequence[Any] = ()) -> None:
        with self.explained():
            self.client.command(_with_placeholders(sql, params), list(map(storable, params)))

    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self.explained(StoreUnwritableError):
                self.client.insert(table, rows, list(columns))

    def insert_cells(self, table: str, batch: str, cells: Sequence[Sequence[Any]]) -> None:
        rows = [(batch, *labels, int(bucket), amount) for *labels, bucket, amount in cells]
        self.insert(table, ("batch", "day", "name", "dimension", "key", "metric", "bucket", "amount"), rows)

    @contextmanager
    def explained(self, kind: type[StoreUnavailableError] = StoreUnavailableError) -> Iterator[None]:
        try:
            yield
        except ClickHouseError as error:
            raise kind(f"Cannot use {self.address}: {reason_of(error)}.") from error

    def _start_engine(self, folder: str) -> Any:
        if not folder:
            raise BacktrailError("Bad setting: store must name a folder, as in chdb://data/clickhouse.")
        path = os.path.abspath(os.path.expanduser(folder))
        os.makedirs(path, mode=0o700, exist_ok=True)
        _wait_until_free(path)
        try:
            with self.explained():
                return clickhouse_connect.get_client(interface="chdb", path=path, settings=dict(_SETTINGS))
        except ImportError:
            raise BacktrailError("A chdb:// store needs `pip install chdb`.") from None


def parse_url(url: str) -> tuple[str, Layout, dict[str, Any]]:
    """The address without its credentials, where the tables live, and the arguments of a client."""
    try:
        parts = urlsplit(url)
        host, port, options = parts.hostname, parts.port, dict(parse_qsl(parts.query))
    except ValueError:
        host = None
    if not host:
        raise BacktrailError("Bad setting: write store as clickhouse://USER:PASSWORD@HOST:PORT/DATABASE.")
    cloud = host.endswith(".clickhouse.cloud")
    layout = Layout(parts.path.strip("/") or "backtrail", options.get("cluster"), cloud)
    if set(options).difference(_OPTIONS):
        raise BacktrailError(f"Bad setting: the options of a ClickHouse store are {', '.join(_OPTIONS)}.")
    if not re.fullmatch(r"[\w-]+", layout.database + (layout.cluster or ""), re.ASCII):
        raise BacktrailError(
            "Bad setting: a database or cluster has only letters, digits, - and _ in its name."
        )
    asked = parts.scheme == "clickhouses" or options.get("secure", "").lower() in ("1", "true", "yes")
    secure = asked or cloud or port in (443, 8443)
    port = port or (8443 if secure else 8123)
    arguments = {
        "host": host,
        "port": port,
        "secure": secure,
        "username": unquote(parts.username or "default"),
        "password": unquote(parts.password or ""),
        "ca_cert": options.get("ca_cert"),
        # A session allows one query at a time, and threads share this client.
        "autogenerate_session_id": False,
        "settings": _SETTINGS
        | (_CLUSTER_SETTINGS if layout.cluster else {})
        | (_CLOUD_SETTINGS if cloud else {}),
    }
    return f"{parts.scheme}://{host}:{port}/{layout.database}", layout, arguments


def reason_of(error: Exception) -> str:
    if "HTTPConnection" in (text := str(error)) or "HTTPSConnection" in text:
        return "the server cannot be reached" + ", since its certificate is not trusted" * (
            "CERTIFICATE" in text
        )
    return text.rpartition("DB::Exception: ")[2].partition("\n")[0][:400].rstrip(". ")


def _with_placeholders(sql: str, params: Sequence[Any]) -> str:
    return sql.replace("%", "%%").replace("?", "%s") if params else sql


def _wait_until_free(path: str) -> None:
    """The engine serves one process at a time, and names that process in a file while it does."""
    deadline, status = time.monotonic() + _ENGINE_WAIT_S, Path(path, "status")
    with suppress(FileNotFoundError):
        while is_locked(status) and f"PID: {os.getpid()}\n" not in status.read_text():
            if time.monotonic() > deadline:
                raise StoreUnavailableError(f"Another process has {path} open, and chdb:// allows only one.")
            time.sleep(0.05)

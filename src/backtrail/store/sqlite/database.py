"""One SQLite file: its connections, its transactions and its errors."""

import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from backtrail.errors import BacktrailError
from backtrail.settings import make_home
from backtrail.store.base import StoreUnwritableError
from backtrail.store.interface import check_version
from backtrail.store.sqlite.schema import MIGRATIONS

_BUSY_TIMEOUT_S = 60
_PAGES_PER_STEP = 1000
_PRAGMAS = (
    # A journal is removed, and a sender is told to forget its spans, on the strength of a commit.
    "synchronous = FULL",
    "fullfsync = ON",
    # The default lets the log grow to 4 MB, more than many a store.
    "wal_autocheckpoint = 256",
    "journal_size_limit = 1048576",
    "secure_delete = FAST",
    "cache_size = -16000",
)
_TROUBLES = {
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing",
    sqlite3.SQLITE_READONLY: "the folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "the folder is read-only or the disk is full",
    sqlite3.SQLITE_PERM: "permission is denied",
    sqlite3.SQLITE_BUSY: "another program keeps it busy",
}
_creating = threading.Lock()


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._idle: list[sqlite3.Connection] = []
        self._current = threading.local()
        # SQLite makes a waiting writer poll. Within a process, a lock hands over at once.
        self._write_lock = threading.RLock()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """One consistent view. Within a transaction of this thread, it is that transaction's."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        with self._write_lock, self._transaction("BEGIN IMMEDIATE") as connection:
            # A newer release may have migrated the file since it was opened.
            self._version(connection)
            yield connection

    def shrink(self) -> None:
        """Give free pages back to the disk. Each that moves passes through the log, so few move at a time."""
        with self.read() as connection:
            (free_pages,) = connection.execute("PRAGMA freelist_count").fetchone()
        for _ in range(0, free_pages, _PAGES_PER_STEP):
            self._tidy(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
        self._empty_log(within_s=1)

    def rebuild(self) -> None:
        """Only a rebuilt file is sure to hold no old copy of a row in the spare room of some page."""
        self._tidy("VACUUM")
        if not self._empty_log(within_s=_BUSY_TIMEOUT_S):
            raise StoreUnwritableError(f"Cannot write to {self.path}: another program keeps it busy.")

    def open_for_reading(self) -> sqlite3.Connection:
        """A connection of the caller's own, through which nothing can be written."""
        with self._explained():
            if self.path.exists():
                for mode in self._reading_modes():
                    with suppress(sqlite3.OperationalError), ExitStack() as unless_usable:
                        connection = _connect(f"{self.path.absolute().as_uri()}?{mode}")
                        unless_usable.callback(connection.close)
                        if self._version(connection) == len(MIGRATIONS):
                            unless_usable.pop_all()
                            return connection
                if self.path.stat().st_size > 4096:
                    raise StoreUnwritableError(f"Cannot open {self.path}: it must be writable this once.")
            empty = _connect(":memory:")
            self._migrate(empty)
            return empty

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _tidy(self, script: str) -> None:
        with self._write_lock, self._explained(), self._connection(writing=True) as connection:
            connection.executescript(script)

    def _empty_log(self, *, within_s: float) -> bool:
        """SQLite's own wait for the log's readers would hold up every writer meanwhile."""
        deadline = time.monotonic() + within_s
        with self._explained(), closing(self._open()) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            connection.execute("PRAGMA busy_timeout = 100")
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.2)
        return True

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        if (outer := getattr(self._current, "connection", None)) is not None:
            yield outer
            return
        with self._explained(), self._connection(writing=begin != "BEGIN") as connection:
            connection.execute(begin)
            self._current.connection = connection
            try:
                yield connection
                connection.commit()
            finally:
                self._current.connection = None
                connection.rollback()

    @contextmanager
    def _connection(self, *, writing: bool) -> Iterator[sqlite3.Connection]:
        connection = None
        try:
            connection = self._idle.pop()
        except IndexError:
            try:
                connection = self._open() if writing or self.path.exists() else None
            except (sqlite3.OperationalError, OSError):
                if writing:
                    raise
        if connection is None:
            # Never kept, so that a store that appears later, or can be written again, is noticed.
            with closing(self.open_for_reading()) as connection:
                yield connection
            return
        try:
            yield connection
        finally:
            self._idle.append(connection)

    def _open(self) -> sqlite3.Connection:
        # Closing a file drops all of this process's locks on it, so no thread may connect meanwhile.
        with _creating:
            if not self.path.exists():
                make_home(self.path.parent)
                # Owner-only from the first moment. The log takes this file's permissions.
                with suppress(FileExistsError):
                    os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = _connect(self.path.absolute().as_uri())
        try:
            outdated = self._version(connection) < len(MIGRATIONS)
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            if outdated:
                _use_log(connection)
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _reading_modes(self) -> Iterator[str]:
        yield "mode=ro"
        # A reader makes a file beside the store, which a full or read-only folder does not allow.
        # Then nobody is writing either, and the main file is whole unless a log was left behind.
        log = self.path.with_name(f"{self.path.name}-wal")
        if not log.exists() or not log.stat().st_size:
            yield "immutable=1"

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        check_version(version, len(MIGRATIONS), str(self.path))
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        with connection:
            for migration in MIGRATIONS[self._version(connection) :]:
                for statement in migration.split(";"):
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnwritableError.from_os_error(self.path, error) from None
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _TROUBLES:
                raise StoreUnwritableError(f"Cannot write to {self.path}: {_TROUBLES[code]}.") from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise damaged(self.path) from None
            raise


def damaged(path: Path) -> BacktrailError:
    return BacktrailError(
        f"{path} is damaged. Restore it from a backup, or move it away to start a new store."
    )


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri, uri=True, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("SELECT ln(1)")
    except sqlite3.OperationalError:
        # Some builds leave the mathematical functions out.
        connection.create_function("ln", 1, math.log, deterministic=True)
    return connection


def _use_log(connection: sqlite3.Connection) -> None:
    """Switch to write-ahead logging. SQLite does not wait if another process is doing the same."""
    deadline = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)

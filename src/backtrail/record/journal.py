"""One process's journal of one run: append-only, with one unbuffered write per event."""

import errno
import os
import sys
import threading
from pathlib import Path

from backtrail.interruptions import pass_on_interruption
from backtrail.locks import try_lock
from backtrail.model.events import HEADER_LINE
from backtrail.record.guard import warn_once
from backtrail.record.ids import new_span_id
from backtrail.settings import make_home

MAIN = "main"
"""The writer that starts a run. If its journal is unlocked and holds no end, the run crashed."""

_CHECK_SPACE_EVERY_BYTES = 2**20
_SEARCHED_BYTES = 2**20
_OPEN_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Journal:
    """The file is `journal/RUN.WRITER.jsonl`, and is locked for as long as it may grow."""

    def __init__(self, home: str, run_id: str, *, main: bool, min_free_bytes: int) -> None:
        self._home = home
        self._run_id = run_id
        self._writer = MAIN if main else new_span_id()
        self._min_free_bytes = min_free_bytes
        self._descriptor: int | None = None
        self._bytes_until_check = 0
        self._torn = False
        self._closed = False
        # Reentrant, because the collector can close a stream in the middle of a write.
        self._lock = threading.RLock()

    def write(self, line: bytes, vital: bool) -> bool:
        """Append `line`, and say whether that worked. A `vital` line may use the disk's reserve."""
        with self._lock:
            try:
                descriptor = self._open() if self._descriptor is None else self._descriptor
                self._bytes_until_check -= len(line)
                if self._bytes_until_check < 0 and not vital:
                    self._check_space(len(line))
                if self._torn:
                    line = b"\n" + line
                self._torn = os.write(descriptor, line) < len(line)
                if self._torn:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            except OSError as error:
                pass_on_interruption(error)
                warn_once(f"cannot record in {self._home}: {error.strerror}. The program is not affected.")
                return False
            finally:
                if self._closed:
                    self.close()
        return True

    def holds(self, text: bytes) -> bool:
        """Whether `text` is in the latest part of the file."""
        try:
            with open(self._path(), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _SEARCHED_BYTES))
                return text in file.read()
        except OSError:
            return False

    def close(self) -> None:
        """Unlock the file, which a reader may then remove. A later line gets a file of its own."""
        with self._lock:
            self._closed = True
            self._drop_file()

    def leave_to_parent(self) -> None:
        """After a fork: the file and its lock are the parent's, and this process starts its own."""
        self._lock = threading.RLock()
        self._drop_file()

    def _drop_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._writer, self._torn = None, new_span_id(), False

    def _path(self) -> str:
        return f"{self._home}/journal/{self._run_id}.{self._writer}.jsonl"

    def _open(self) -> int:
        path = self._path()
        try:
            descriptor = os.open(path, _OPEN_FLAGS, 0o600)
        except FileNotFoundError:
            make_home(Path(self._home))
            descriptor = os.open(path, _OPEN_FLAGS, 0o600)
        try:
            # Readers leave an empty file alone, so the lock is free and is taken before the header.
            try_lock(descriptor)
            os.write(descriptor, HEADER_LINE)
        except OSError:
            os.close(descriptor)
            os.unlink(path)
            raise
        self._descriptor = descriptor
        return descriptor

    def _check_space(self, needed_bytes: int) -> None:
        if _free_bytes(self._home) - needed_bytes < self._min_free_bytes:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self._bytes_until_check = _CHECK_SPACE_EVERY_BYTES


def _free_bytes(path: str) -> int:
    if sys.platform != "win32":
        disk = os.statvfs(path)
        return disk.f_bavail * disk.f_frsize
    import shutil

    return shutil.disk_usage(path).free

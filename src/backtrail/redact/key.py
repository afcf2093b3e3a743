"""The key of a data folder's stand-ins."""

import os
from contextlib import suppress
from pathlib import Path

from backtrail.settings import make_home

FILE_NAME = "redact.key"

_unsaved: dict[str, bytes] = {}
"""By data folder, the key that this process uses while the folder has none."""


def folder_key(home: str, *, create: bool) -> bytes:
    """The folder's key. Where none can be read or saved, one that lasts as long as the process."""
    key = _unsaved.setdefault(home, os.urandom(32).hex().encode())
    if home:
        path = Path(home, FILE_NAME)
        with suppress(OSError):
            if create and not path.exists():
                _save(path, key)
            return path.read_bytes().strip() or key
    return key


def _save(path: Path, key: bytes) -> None:
    """Of the processes that race here, one wins, and none sees half a key."""
    make_home(path.parent)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(key)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except OSError:
            # Either another process won, or the file system has no hard links.
            if not path.exists():
                draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)

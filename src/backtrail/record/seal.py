"""Proof that a run was recorded in this very data folder, which no file can claim for itself."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from backtrail.jsontext import canonical
from backtrail.settings import make_home

_SEALED = ("command", "entry", "cwd")
_KEY_BYTES = 32


def seal(home: Path, run_id: str, labels: dict[str, Any]) -> str:
    """A keyed hash of what a replay of the run would start."""
    from hashlib import blake2s

    sealed = canonical([str(home), run_id, *map(labels.get, _SEALED)])
    return blake2s(sealed, key=_key(home), digest_size=16).hexdigest()


@cache
def _key(home: Path) -> bytes:
    path, key = home / "seal.key", os.urandom(_KEY_BYTES)
    try:
        if not path.exists():
            make_home(home)
        # Appending lets processes race: each reads the bytes that came first.
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if not file.tell():
                file.write(key)
            file.seek(0)
            return file.read(_KEY_BYTES)
    except OSError:
        # A key that nothing else knows: the run is sealed for nobody.
        return key

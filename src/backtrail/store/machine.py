"""The id that marks what a data folder recorded itself. It is in no event and no export."""

import os
from contextlib import suppress
from pathlib import Path

from backtrail.settings import make_home
from backtrail.store.base import StoreUnwritableError


def machine_id(home: Path, *, create: bool) -> str:
    """Empty if there is none, and none was to be made."""
    # The id is the name of the one entry in a folder: renaming a folder into place is atomic on every
    # system, and fails for all but the first who tries.
    folder = home / "machine"
    if create and not folder.exists():
        draft = home / f"machine-{os.urandom(8).hex()}"
        try:
            make_home(home)
            (draft / draft.name).mkdir(parents=True)
        except OSError as error:
            raise StoreUnwritableError.from_os_error(home, error) from None
        try:
            draft.rename(folder)
        except OSError:
            (draft / draft.name).rmdir()
            draft.rmdir()
    with suppress(OSError):
        return next((name for name in os.listdir(folder) if name.startswith("machine-")), "")
    return ""

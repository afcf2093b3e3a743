"""File locks that the system releases when their process dies."""

import os
import sys

if sys.platform == "win32":
    import msvcrt

    # Windows locks stop readers too, so the locked byte lies far past any data.
    _LOCKED_BYTE = 2**31 - 2

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)
        return True

else:
    import fcntl

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Take the file's lock until `descriptor` is closed. False if someone else holds it."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def is_locked(path: os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        # Shared where the system allows, so that two who ask at once do not see each other.
        return not try_lock(file.fileno(), shared=True)

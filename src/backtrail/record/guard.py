"""The one guard around Backtrail's own code: its failures never reach the recorded program."""

import os
import sys
from contextlib import suppress

from backtrail.interruptions import pass_on_interruption

RAISE_VARIABLE = "BACKTRAIL_RAISE_INTERNAL_ERRORS"
"""Set by our own tests, so that the guard hides no bug from them."""

said: set[str] = set()
"""The warnings given so far, by this process or by the one that launched it."""


def warn_once(message: str) -> None:
    if message not in said:
        said.add(message)
        with suppress(Exception):
            sys.stderr.write(f"backtrail: {message}\n")


def report_bug(error: Exception) -> None:
    pass_on_interruption(error)
    if os.environ.get(RAISE_VARIABLE):
        raise error
    # The error's text may quote content that has not been redacted.
    warn_once(f"part of this run was not recorded ({type(error).__name__}). The program is not affected.")

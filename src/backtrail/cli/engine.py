"""Spares a command on `chdb://` the libraries that chdb loads and the store never uses."""

import importlib
import sys
from contextlib import suppress

from backtrail.settings import Settings


def load_engine(settings: Settings) -> None:
    """Only for our own process: in a user's, chdb would be left without its Arrow output."""
    if settings.store.startswith("chdb://") and "pyarrow" not in sys.modules:
        # chdb takes pyarrow, and with it numpy, if it can be imported. `None` says that it cannot.
        sys.modules["pyarrow"] = None  # type: ignore[assignment]
        with suppress(ImportError):
            importlib.import_module("chdb.state")
        del sys.modules["pyarrow"]

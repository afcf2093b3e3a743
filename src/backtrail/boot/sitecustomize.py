"""Starts recording in each Python process under `backtrail run`, which puts this folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        from backtrail.startup import start
    except (ImportError, SyntaxError):
        sys.stderr.write(f"backtrail: not recorded, since Backtrail is not installed for {sys.executable}.\n")
        if os.environ.get("BACKTRAIL_PLAN"):
            # With no hooks, a replay would run the program for real.
            os._exit(3)
    else:
        start()

    # This module hides any other of its name, which must still run.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


_start()

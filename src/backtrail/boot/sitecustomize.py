"""Starts recording in each Python process under `backtrail run`, which puts this folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        importlib.import_module("backtrail.startup").start()
    except BaseException as error:
        hint = (
            " Install Backtrail for this interpreter."
            if isinstance(error, (ImportError, SyntaxError))
            else ""
        )
        print(f"backtrail: cannot start in {sys.executable}: {error}.{hint}", file=sys.stderr, flush=True)
        if os.environ.get("BACKTRAIL_PLAN"):
            # With no hooks, a replay would run the program for real.
            os._exit(3)

    # This module hides any other of its name, which must still run.
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


_start()

"""Ids from a private generator, so that recording never moves the program's `random`."""

import os
import random

_generator = random.Random()
_bits = _generator.getrandbits
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_generator.seed)


def new_span_id() -> str:
    return _bits(64).to_bytes(8).hex()


def new_trace_id() -> str:
    return _bits(128).to_bytes(16).hex()


new_run_id = new_span_id

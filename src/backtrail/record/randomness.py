"""Keeps the state of `random`, so that a replay draws the same numbers."""

import binascii
import random
import struct
from collections.abc import Iterable
from typing import Any

from backtrail.model.events import Event, as_body
from backtrail.record.recorder import Recorder

State = tuple[Any, ...]

_WORDS = struct.Struct("<625I")
_to_follow: dict[str, State] = {}


def keep_state(recorder: Recorder, state: State, process: str = "") -> None:
    if recorder.content.mode != "full":
        return
    version, words, gauss_next = state
    packed = binascii.b2a_base64(_WORDS.pack(*words), newline=False).decode()
    recorder.note("random.state", {"process": process}, as_body([version, packed, gauss_next]))


def begin_process(recorder: Recorder, process: str) -> None:
    """Keep a new process's state, after setting it to the recorded one if this is a rerun."""
    if process in _to_follow:
        random.setstate(_to_follow[process])
    keep_state(recorder, random.getstate(), process)


def follow_states(events: Iterable[Event]) -> None:
    """Put `random` as the recorded run found it. Each child process gets its own state as it starts."""
    _to_follow.clear()
    for event in events:
        if event.type == "random.state":
            version, packed, gauss_next = event.read_body()
            state = (version, _WORDS.unpack(binascii.a2b_base64(packed)), gauss_next)
            _to_follow.setdefault(event.attrs["process"], state)
    if _to_follow:
        random.setstate(next(iter(_to_follow.values())))

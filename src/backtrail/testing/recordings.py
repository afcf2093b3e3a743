"""The file beside a test: one redacted run, in the versioned format of `backtrail export`."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from backtrail.assemble import assemble
from backtrail.errors import BacktrailError
from backtrail.formats import jsonl
from backtrail.model.events import HEADER_LINE, encode_events
from backtrail.model.run import Run
from backtrail.store.segments import ANNOTATIONS

_OF_THE_STORE = (*ANNOTATIONS, "journal.closed")
_OF_THE_MACHINE = ("command", "cwd", "pid", "metadata", "session_id", "user_id")


def recording_of(run: Run, project: Path) -> bytes:
    """Without what no replay needs: how the program was started, whose run it was, and its scores."""
    events = (event for event in run.events if event.type not in _OF_THE_STORE)
    return HEADER_LINE + encode_events(
        [replace(event, attrs=_portable(event.attrs, project)) for event in events]
    )


def read_recording(path: Path) -> Run:
    runs = list(jsonl.read(path))
    if len(runs) != 1:
        raise BacktrailError(f"{path} holds {len(runs)} runs, and a recording is of one.")
    return assemble(runs[0])


def _portable(attrs: dict[str, Any], project: Path) -> dict[str, Any]:
    kept = {key: value for key, value in attrs.items() if key not in _OF_THE_MACHINE}
    if isinstance(entry := kept.get("entry"), dict):
        kept["entry"] = entry | {"file": None}
    for key in ("code", "process"):
        if isinstance(kept.get(key), str):
            kept[key] = kept[key].replace(f"{project}{os.sep}", "")
    return kept

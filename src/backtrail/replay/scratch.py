"""A data folder for reruns that are not kept, such as those of tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import msgspec

from backtrail.assemble import assemble
from backtrail.model.events import read_events
from backtrail.model.run import Run
from backtrail.redact.key import folder_key
from backtrail.settings import Settings


@contextmanager
def scratch_settings(settings: Settings) -> Iterator[Settings]:
    """The same settings and the same stand-ins, in a folder that is removed afterwards."""
    key = settings.redact_key or folder_key(settings.home, create=False).decode()
    with TemporaryDirectory(prefix="backtrail-", ignore_cleanup_errors=True) as home:
        yield msgspec.structs.replace(settings, home=home, store="", redact_key=key, min_free_mb=0)


def read_journals(settings: Settings, run_id: str) -> Run:
    journals = settings.home_path.glob(f"journal/{run_id}.*.jsonl")
    lines = [line for path in journals for line in path.read_bytes().split(b"\n")[1:]]
    return assemble(read_events(lines, []))

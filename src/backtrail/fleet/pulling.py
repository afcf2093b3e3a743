"""Fetches one run from the server."""

import re
from collections.abc import Callable
from contextlib import closing

from backtrail.errors import BacktrailError
from backtrail.fleet.client import READ_TOKEN, Client
from backtrail.formats import recordings
from backtrail.formats.intake import Intake
from backtrail.formats.reading import Batch
from backtrail.record.content import Content
from backtrail.settings import Settings


def pull(settings: Settings, ref: str, on_problem: Callable[[str], None]) -> Batch:
    """The run as an import: whatever the server says of it, it starts nothing here by itself."""
    if not re.fullmatch(r"[\w~-]{1,64}", ref := ref.strip(), re.ASCII):
        raise BacktrailError("Name the run by its id, the start of its id, or `last`.")
    with closing(Client(settings.server, READ_TOKEN)) as client:
        lines = client.pull(ref).splitlines()
    intake = Intake(
        Content(settings), "imported", lambda place, cause: on_problem(f"Skipped {place}: {cause}.")
    )
    runs = list(recordings.read(enumerate(lines, 1), intake))
    if len(runs) != 1:
        raise BacktrailError(f"The server's answer for {ref} is not one run.")
    return Batch(runs[0], whole=True, verbatim=True)

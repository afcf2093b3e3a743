import json

import pytest

from backtrail.assemble import assemble
from backtrail.formats import read_file
from backtrail.settings import Settings


@pytest.fixture
def problems():
    return []


@pytest.fixture
def read(tmp_path, problems):
    """The runs of a file that holds these bytes, or these values as JSON Lines."""

    def read(*records, **settings):
        path = tmp_path / "file"
        lines = (r if isinstance(r, bytes) else json.dumps(r).encode() + b"\n" for r in records)
        path.write_bytes(b"".join(lines))
        settings = Settings(home=str(tmp_path / "home"), redact_key="k" * 32, **settings)
        return [assemble(events) for events in read_file(path, settings, problems.append)]

    return read

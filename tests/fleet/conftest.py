import sys
import time
from contextlib import contextmanager, nullcontext

import pytest

from benchmarks.crashes import reserved_port
from tests.support.project import Project
from tests.support.served import Served

INGEST, READ = "ingest-0123456789abcdef", "read-0123456789abcdef"


class Fleet:
    """A server, a machine that ships to it and a laptop, each with a folder of its own."""

    tokens = (INGEST, READ)

    def __init__(self, path, store=""):
        self.hub, self.machine, self.laptop = (self._project(path / name) for name in ("hub", "a", "laptop"))
        self.hub.env |= {"BACKTRAIL_INGEST_TOKEN": INGEST, "BACKTRAIL_READ_TOKEN": READ}
        self.hub.env["BACKTRAIL_STORE"] = store
        self.machine.env["BACKTRAIL_INGEST_TOKEN"] = INGEST
        self.laptop.env["BACKTRAIL_READ_TOKEN"] = READ
        self.served = Served(self.hub)
        self.url = self.machine.env["BACKTRAIL_SERVER"] = self.laptop.env["BACKTRAIL_SERVER"] = (
            self.served.url
        )

    @contextmanager
    def outage(self):
        port = self.url.rpartition(":")[2]
        self.served.stop()
        with reserved_port(int(port)) if sys.platform == "linux" else nullcontext():
            yield
            self.served = Served(self.hub, "--port", port)

    def ship(self, *flags, **options):
        return self.machine.json("ship", *flags, **options)[0]

    def arrived(self):
        """The server's runs, oldest first."""
        with self.hub.workspace() as workspace:
            ids = workspace.store.rows("SELECT run_id FROM segments GROUP BY run_id ORDER BY min(time)")
            return [workspace.get(run_id) for (run_id,) in ids]

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, (self.machine.home / "upkeep.log").read_text()
            time.sleep(0.2)

    @staticmethod
    def _project(path):
        path.mkdir()
        return Project(path)


@pytest.fixture
def fleet(request, tmp_path):
    fleet = Fleet(tmp_path, getattr(request, "param", "").format(tmp_path))
    yield fleet
    fleet.served.stop()

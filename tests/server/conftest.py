import sys

import pytest

from tests.support.project import Project
from tests.support.served import Served


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A server that a module's tests share, under a cap on time and memory. `hub.project` is its folder."""
    project = Project(tmp_path_factory.mktemp("hub"))
    with Served(project) as served:
        served.project = project
        if sys.platform == "linux":
            import resource

            resource.prlimit(served.process.pid, resource.RLIMIT_DATA, (700 * 2**20,) * 2)
            resource.prlimit(served.process.pid, resource.RLIMIT_CPU, (60, 60))
        yield served
        assert "Traceback" not in served.stop()

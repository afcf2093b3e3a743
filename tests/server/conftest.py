import pytest

from tests.support.project import Project
from tests.support.served import Served


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A server that a module's tests share. `hub.project` is its folder."""
    project = Project(tmp_path_factory.mktemp("hub"))
    with Served(project) as served:
        served.project = project
        yield served
        assert "Traceback" not in served.stop()

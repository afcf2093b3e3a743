import os

import pytest

from backtrail.settings import Settings
from backtrail.workspace import Workspace

_TABLES = ("hot_segments", "cold_segments", "pending", "run_rows", "history_cells", "day_cells")


@pytest.fixture(scope="package")
def engine(tmp_path_factory):
    """One ClickHouse engine for all tests: it is slow to start, and a process can have only one."""
    pytest.importorskip("chdb")
    folder = tmp_path_factory.mktemp("clickhouse")
    with Workspace(Settings(home=str(folder / "unused"), store=f"chdb://{folder / 'data'}")) as workspace:
        yield workspace


@pytest.fixture
def clickhouse_url(engine):
    """Of an empty store."""
    for table in _TABLES:
        engine.store.rows(f"TRUNCATE TABLE {table}")
    engine.store.set_states({key: "" for key in engine.store.states_under("") if key != "format"})
    return engine.settings.store


@pytest.fixture
def front(engine, clickhouse_url, monkeypatch):
    """The same empty store, as a server."""
    from tests.store.http_front import Front

    monkeypatch.setattr("backtrail.store.clickhouse._SETTLE_S", 0)
    # However slowly a test runs, nobody falls silent unless it says so.
    for name in ("_SILENT_AFTER_S", "_HELD_BACK_S", "_SLOW_INSERT_S"):
        monkeypatch.setattr(f"backtrail.store.clickhouse.{name}", 3600)
    front = Front(os.path.realpath(clickhouse_url.removeprefix("chdb://")))
    yield front
    front.stop()


@pytest.fixture(params=os.environ.get("TEST_STORES", "sqlite clickhouse").split())
def store_url(request):
    """Add `http` to the variable, to run everything through the HTTP client too."""
    if request.param == "http":
        return request.getfixturevalue("front").url
    return request.getfixturevalue("clickhouse_url") if request.param == "clickhouse" else ""


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def open_workspace(project, warnings):
    opened = []

    def open_workspace(**settings):
        opened.append(Workspace(Settings(home=str(project.home), **settings), warnings.append))
        return opened[-1]

    yield open_workspace
    for workspace in opened:
        workspace.close()


@pytest.fixture
def reopen(open_workspace, store_url):
    """Opens the store under test again, with other settings."""
    return lambda **settings: open_workspace(store=store_url, **settings)


@pytest.fixture
def workspace(reopen):
    """On each store in turn."""
    return reopen()

"""The pytest plugin. Every session loads it, so it imports and wraps nothing until a test asks."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from backtrail.model.run import Run

_HOOKS = "backtrail-hooks"


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("backtrail")
    group.addoption(
        "--backtrail-record",
        action="store_true",
        help="Run the tests marked `backtrail` for real, and save the recordings of those that pass.",
    )
    group.addoption(
        "--backtrail-record-missing",
        action="store_true",
        help="The same, only for tests with no recording yet.",
    )


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers",
        "backtrail(path=None, live_tools=(), allow_hosts=()): replay the test's model and tool calls",
    )


@pytest.fixture
def backtrail_run(request: "pytest.FixtureRequest") -> "Callable[[], Run]":
    """Call it for the test's run so far. Without the `backtrail` marker, the calls are real."""
    from backtrail.testing.hooks import watch_of

    return watch_of(request.node).so_far


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """After the fixtures, one of which may have added the marker."""
    is_wanted = "backtrail.testing" in sys.modules or item.get_closest_marker("backtrail")
    if is_wanted and not item.config.pluginmanager.has_plugin(_HOOKS):
        from backtrail.testing import hooks

        item.config.pluginmanager.register(hooks, _HOOKS)

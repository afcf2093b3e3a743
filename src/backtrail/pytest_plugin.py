"""The pytest plugin. Pytest loads it into every session, so it imports nothing more until a test asks."""

import re
import sys
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from backtrail.model.run import Run
    from backtrail.settings import Settings
    from backtrail.testing.marked import Watch

_WATCH: "pytest.StashKey[Watch]" = pytest.StashKey()
_SAVE: "pytest.StashKey[Callable[[], None]]" = pytest.StashKey()
_HAS_FAILED: "pytest.StashKey[bool]" = pytest.StashKey()
_LONGEST_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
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


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "backtrail(path=None, live_tools=(), allow_hosts=()): replay the test's model and tool calls",
    )


@pytest.fixture
def backtrail_run(request: pytest.FixtureRequest) -> "Callable[[], Run]":
    """Call it for the test's run so far. Without the `backtrail` marker, the calls are real."""
    return _watch(request.node).so_far


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    marker = item.get_closest_marker("backtrail")
    if marker is None and "backtrail_run" not in getattr(item, "fixturenames", ()):
        return (yield)
    from backtrail.errors import BacktrailError
    from backtrail.testing.marked import Diverged

    watch = _watch(item)
    try:
        if marker:
            return (yield from _with_recording(item, watch, *marker.args, **marker.kwargs))
        with watch.recording(item.name):
            return (yield)
    except Diverged as diverged:
        message = f"{diverged}\nIf the change is meant, record the test again with --backtrail-record."
    except BacktrailError as failure:
        if watch.run and watch.run.status == "failed":
            raise
        message = str(failure)
    pytest.fail(message, pytrace=False)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: "pytest.CallInfo[None]"
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Only a report tells how a test went: `unittest` and subtests raise nothing when they fail."""
    report = yield
    if report.failed and (why := _why(item, call.excinfo.value if call.excinfo else None)):
        report.sections.append(("backtrail why", why))
    if call.when == "teardown":
        _last_pinned().clear()
    elif call.when == "call" and _WATCH in item.stash:
        if not report.passed:
            item.stash[_HAS_FAILED] = True
        elif _SAVE in item.stash and _HAS_FAILED not in item.stash:
            _save(item, report)
    return report


def _save(item: pytest.Item, report: pytest.TestReport) -> None:
    from backtrail.errors import BacktrailError

    try:
        item.stash[_SAVE]()
    except (BacktrailError, OSError) as error:
        report.outcome, report.longrepr = "failed", f"The recording was not saved: {error}"


def _why(item: pytest.Item, failure: BaseException | None) -> str:
    if _WATCH in item.stash:
        return item.stash[_WATCH].why(failure)
    if not _last_pinned():
        return ""
    from backtrail.testing.explaining import explain

    return explain(*_last_pinned().pop())


def _last_pinned() -> "list[tuple[Run, Settings]]":
    return getattr(sys.modules.get("backtrail.testing.explaining"), "last_pinned", [])


def _with_recording(
    item: pytest.Item,
    watch: "Watch",
    path: str | Path | None = None,
    *,
    live_tools: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
) -> Generator[None, None, None]:
    __tracebackhide__ = True
    from backtrail.replay.plan import Plan

    file = item.path.parent / (path or Path("recordings", item.path.stem, _file_name(item)))
    plan = Plan(live_tools=_listed(live_tools), allowed_hosts=_listed(allow_hosts))
    option = item.config.getoption
    if option("backtrail_record") or (option("backtrail_record_missing") and not file.exists()):
        with watch.recording(item.name):
            yield
        item.stash[_SAVE] = lambda: watch.save(file, item.config.rootpath, plan)
    elif file.exists():
        with watch.replaying(file, plan):
            yield
    else:
        pytest.fail(
            f"This test has no recording at {file}.\n"
            "Make one with `pytest --backtrail-record-missing`, which calls the real model and tools.",
            pytrace=False,
        )


def _watch(item: pytest.Item) -> "Watch":
    from backtrail.testing.marked import Watch

    return item.stash.setdefault(_WATCH, Watch())


def _listed(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _file_name(item: pytest.Item) -> str:
    """Safe on any file system, one that ignores letter case included, and never the same for two tests."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    if re.fullmatch(r"[\w.]+", name) and len(name.encode()) <= _LONGEST_NAME:
        return f"{name}.jsonl"
    from xxhash import xxh32_hexdigest

    readable = re.sub(r"[^\w.]+", "-", name)[: _LONGEST_NAME // 2].strip("-")
    return f"{readable}-{xxh32_hexdigest(name.encode())}.jsonl"

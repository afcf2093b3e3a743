"""The pytest plugin's work. `pytest_plugin` registers it when a test first needs it."""

import re
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest
from xxhash import xxh32_hexdigest

from backtrail.errors import BacktrailError
from backtrail.replay.plan import Plan
from backtrail.testing.explaining import explain, last_pinned
from backtrail.testing.marked import Diverged, Watch

__tracebackhide__ = True

_WATCH = pytest.StashKey[Watch]()
_SAVE = pytest.StashKey[Callable[[], None]]()
_HAS_FAILED = pytest.StashKey[bool]()
_LONGEST_NAME = 100


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    marker = item.get_closest_marker("backtrail")
    if marker is None and "backtrail_run" not in getattr(item, "fixturenames", ()):
        return (yield)
    watch = watch_of(item)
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
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Only a report tells how a test went: `unittest` and subtests raise nothing when they fail."""
    report = yield
    if report.failed and (why := _why(item, call.excinfo.value if call.excinfo else None)):
        report.sections.append(("backtrail why", why))
    if call.when == "teardown":
        last_pinned.clear()
        # Pytest keeps every item to the end, and a test that is run again starts afresh.
        keys: list[pytest.StashKey[Any]] = [_WATCH, _SAVE, _HAS_FAILED]
        for key in keys:
            if key in item.stash:
                del item.stash[key]
    elif call.when == "call" and _WATCH in item.stash:
        if not report.passed:
            item.stash[_HAS_FAILED] = True
        elif _SAVE in item.stash and _HAS_FAILED not in item.stash:
            _save(item, report)
    return report


def _save(item: pytest.Item, report: pytest.TestReport) -> None:
    try:
        item.stash[_SAVE]()
    except (BacktrailError, OSError) as error:
        report.outcome, report.longrepr = "failed", f"The recording was not saved: {error}"


def _why(item: pytest.Item, failure: BaseException | None) -> str:
    if _WATCH in item.stash:
        return item.stash[_WATCH].why(failure)
    return explain(*last_pinned.pop()) if last_pinned else ""


def _with_recording(
    item: pytest.Item,
    watch: Watch,
    path: str | Path | None = None,
    *,
    live_tools: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
) -> Generator[None, None, None]:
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


def watch_of(item: pytest.Item) -> Watch:
    if _WATCH not in item.stash:
        item.stash[_WATCH] = Watch()
    return item.stash[_WATCH]


def _listed(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _file_name(item: pytest.Item) -> str:
    """Safe on any file system, one that ignores letter case included, and never the same for two tests."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, item.name])
    if re.fullmatch(r"[\w.]+", name) and len(name.encode()) <= _LONGEST_NAME:
        return f"{name}.jsonl"
    readable = re.sub(r"[^\w.]+", "-", name)[: _LONGEST_NAME // 2].strip("-")
    return f"{readable}-{xxh32_hexdigest(name.encode())}.jsonl"

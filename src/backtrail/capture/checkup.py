"""What `doctor` reports. It changes nothing, and does not create the data folder."""

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from backtrail.capture.libraries import Found, find_libraries
from backtrail.record.losses import lost_calls
from backtrail.settings import Settings


class Checkup(msgspec.Struct):
    backtrail: str
    python: str
    executable: str
    home: str
    home_bytes: int | None
    """`None` if nothing has been recorded yet."""
    lost_calls: int
    """Calls that a full disk kept out of the journals."""
    store: str
    content: str
    libraries: list[Found]
    problems: list[str]


def check_up(settings: Settings) -> Checkup:
    home, libraries = settings.home_path, find_libraries()
    unfit = [
        f"{found.name} {found.version} cannot be hooked: {found.problem}. Its runs will not replay. "
        f"Upgrade Backtrail, or install {found.name}=={found.tested}."
        for found in libraries
        if found.problem
    ]
    return Checkup(
        backtrail=importlib.metadata.version("backtrail"),
        python=sys.version.split()[0],
        executable=sys.executable,
        home=str(home),
        home_bytes=sum(_file_sizes(home)) if home.is_dir() else None,
        lost_calls=lost_calls(home),
        store=_without_credentials(settings.store) or "SQLite",
        content=settings.content,
        libraries=libraries,
        problems=[*unfit, *_folder_problems(settings)],
    )


def _folder_problems(settings: Settings) -> Iterator[str]:
    home = settings.home_path
    existing = next(path for path in (home, *home.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        yield f"Nothing can be recorded: {existing} is no folder that you can write to. Set BACKTRAIL_HOME."
    elif (free_mb := shutil.disk_usage(existing).free >> 20) < settings.min_free_mb:
        yield f"Recording is paused: only {free_mb} MB are free, less than the min_free_mb setting."


def _file_sizes(folder: Path) -> Iterator[int]:
    for parent, _, names in os.walk(folder):
        for name in names:
            # A journal may be folded away as we look, and ClickHouse removes whole folders.
            with suppress(OSError):
                yield os.path.getsize(os.path.join(parent, name))


def _without_credentials(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0]

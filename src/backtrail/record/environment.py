"""The versions that a run ran with. Found by reading files: `importlib.metadata` and git are too slow."""

import os
import sys
from binascii import crc32
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from backtrail.record.callsite import is_users, working_folder
from backtrail.record.content import Content

_MAX_SOURCES = 200


def describe(content: Content) -> dict[str, Any]:
    """The labels of a run's end. They are worked out again only when more has been imported."""
    return _described(content.redactor.label, len(sys.modules))


@lru_cache(maxsize=1)
def _described(redact: Callable[[str], str], _modules_loaded: int) -> dict[str, Any]:
    # A distribution's name nearly always starts with the name of a package that it provides or extends.
    loaded = sys.modules.keys() - sys.stdlib_module_names
    packages = {
        name: version for name, version in installed_packages().items() if name.split("-")[0] in loaded
    }
    root = f"{working_folder()}{os.sep}"
    # By these marks `diff` sees changes that were not committed.
    sources = {redact(file.removeprefix(root)): _checksum(file) for file in own_files()[:_MAX_SOURCES]}
    python = sys.version.split()[0]
    return {"python": python, "packages": packages, "git_commit": _git_commit(), "sources": sources}


def own_files() -> list[str]:
    """The user's own files in the working folder that have been imported."""
    root = f"{working_folder()}{os.sep}"
    # Asking a lazy module for an attribute would load it.
    namespaces = [
        object.__getattribute__(module, "__dict__")
        for module in list(sys.modules.values())
        if issubclass(type(module), ModuleType)
    ]
    # By the time the program exits, the main script has lost its `__file__`, but not its loader.
    files = (names.get("__file__") or getattr(names.get("__loader__"), "path", None) for names in namespaces)
    return [file for file in files if isinstance(file, str) and file.startswith(root) and is_users(file)]


@cache
def _checksum(file: str) -> str | None:
    """Of the lines that are no comment. Only 16 bits, so that it confirms no guess at a secret in them."""
    with suppress(OSError):
        lines = (line for line in Path(file).read_bytes().splitlines() if line.lstrip()[:1] not in b"#")
        return f"{crc32(b''.join(lines)) & 0xFFFF:04x}"
    return None


@cache
def installed_packages() -> dict[str, str]:
    installed: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                if entry.endswith(".dist-info"):
                    name, _, version = entry.removesuffix(".dist-info").partition("-")
                    installed.setdefault(name.lower().replace("_", "-"), version)
    return installed


@cache
def _git_commit() -> str | None:
    with suppress(OSError, StopIteration, ValueError):
        here = Path.cwd()
        git = next(folder / ".git" for folder in (here, *here.parents) if (folder / ".git").exists())
        if git.is_file():
            git = git.parent / git.read_text().removeprefix("gitdir:").strip()
        head = (git / "HEAD").read_text().strip()
        if not head.startswith("ref: "):
            return head
        if (git / "commondir").exists():
            git /= (git / "commondir").read_text().strip()
        if (git / head[5:]).exists():
            return (git / head[5:]).read_text().strip()
        return next(
            line[: -len(head[4:])]
            for line in (git / "packed-refs").read_text().splitlines()
            if line.endswith(head[4:])
        )
    return None

"""Lists what the program's other code does to the world: the files it writes, the processes it starts."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR
_NO_FILES = (os.devnull, r"\\.\nul")
_PROBING_MODULES = ("platform", "ctypes.util")
"""These start `uname` and the like, to learn what machine this is."""


class EffectWatcher:
    def __init__(
        self, own_folders: Sequence[str], report: Callable[[str, str], None], is_held: Callable[[], bool]
    ) -> None:
        """`report` takes a kind of effect and its subject, once each. `is_held` is asked of each process."""
        self._is_held = is_held
        self._own_folders = tuple(os.path.join(folder, "") for folder in own_folders)
        self._report = report
        self._reported: set[tuple[str, str]] = set()

    def handlers(self) -> dict[str, Callable[..., None]]:
        """By audit event."""
        return {
            **dict.fromkeys(("os.remove", "os.rmdir", "os.truncate", "shutil.rmtree"), self._on_change),
            "os.rename": lambda _source, target, *_: self._on_change(target),
            "open": self._on_open,
            "sqlite3.connect": self._on_change,
            "subprocess.Popen": lambda _program, args, *_: self._on_process(args),
            "os.posix_spawn": lambda _program, args, _env: self._on_process(args),
            "os.exec": lambda _program, args, _env: self._on_process(args),
            "os.system": self._on_process,
            "os.fork": lambda: self.note("process", "a fork of the program"),
        }

    def note(self, kind: str, subject: str) -> None:
        if (kind, subject) not in self._reported:
            self._reported.add((kind, subject))
            self._report(kind, subject)

    def _on_open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & _WRITING:
            self._on_change(path)

    def _on_change(self, path: Any, *_: object) -> None:
        if isinstance(path, int) or path in ("", ":memory:"):
            return
        name = os.path.abspath(os.fsdecode(path))
        if not (name.startswith(self._own_folders) or _is_bytecode(name) or name.lower() in _NO_FILES):
            self.note("file", name.removeprefix(os.getcwd() + os.sep))

    def _on_process(self, args: Any) -> None:
        if any(frame.f_globals.get("__name__") in _PROBING_MODULES for frame in stack()):
            return
        words = [args] if isinstance(args, str | bytes | os.PathLike) else args
        self.note("process", command := " ".join(map(os.fsdecode, words)))
        if not self._is_held():
            self.note("unguarded", command)


def _is_bytecode(path: str) -> bool:
    return "__pycache__" in path or path.startswith(sys.pycache_prefix or ())


def stack() -> Iterator[FrameType]:
    """This thread's frames, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back

"""Notes which evaluation a command left unfinished. The finished trials themselves are in the store."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps
from backtrail.locks import try_lock
from backtrail.record import environment
from backtrail.record.callsite import is_users
from backtrail.settings import make_home

_READ_UP_TO_BYTES = 2**20
_SHAPING_VARIABLE = re.compile(
    r"MODEL|PROMPT(?!_COMMAND)|TEMPERATURE|BASE_URL|API_BASE|DEPLOYMENT", re.IGNORECASE
)


class Note(msgspec.Struct, kw_only=True):
    version: int = 1
    evaluation: str
    cases: str
    """A hash of the redacted cases."""
    code: str
    """A hash of the redacted `makings`."""


@contextmanager
def files_read() -> Iterator[set[str]]:
    """Gathers the files that a block opens to read, such as the prompts that a module loads."""
    files: set[str] = set()
    is_watching = True

    def watch(event: str, details: tuple[Any, ...]) -> None:
        if is_watching and event == "open":
            path, _, flags = details
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                files.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(watch)
    try:
        yield files
    finally:
        # An audit hook cannot be removed.
        is_watching = False


def makings(read_on_import: Iterable[str]) -> list[Any]:
    """All that can be seen of what makes the agent answer as it does."""
    here = os.path.join(os.getcwd(), "")
    own = (file for file in read_on_import if file.startswith(here) and is_users(file))
    files = sorted(Path(file) for file in {*environment.own_files(), *own} if not file.endswith(".pyc"))
    return [
        [_version_of(file) for file in files if file.is_file()],
        {name: ascii(value) for name, value in os.environ.items() if _SHAPING_VARIABLE.search(name)},
        environment.installed_packages(),
    ]


def _version_of(file: Path) -> str | float:
    facts = file.stat()
    return file.read_text("utf-8", "replace") if facts.st_size < _READ_UP_TO_BYTES else facts.st_mtime


class Bookmark:
    """One file for each command, locked while it runs and removed when it has finished."""

    def __init__(self, home: Path, command_hash: str) -> None:
        make_home(home)
        self._path = home / "unfinished" / f"{command_hash}.json"
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        self._file = os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        # The same command may be running in another terminal. Then this one is an evaluation of its own.
        self._is_ours = try_lock(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._is_ours and error_type is None:
            self._file.truncate(0)
        self._file.close()
        if self._is_ours and error_type is None:
            with suppress(OSError):
                self._path.unlink()

    def unfinished(self, now: Note, resume: bool | None, say: Callable[[str], None]) -> str | None:
        """The id of the evaluation to go on with. Unless `resume` says so, its code must be the same."""
        if (left := self._read()) is None or resume is False:
            return None
        if left.cases != now.cases:
            if resume:
                raise BacktrailError(f"The cases have changed, so {left.evaluation} cannot be resumed.")
            say(
                f"The cases have changed since {left.evaluation} was interrupted, "
                "so this is a new evaluation."
            )
        elif left.code != now.code and not resume:
            say(
                f"The code has changed since {left.evaluation} was interrupted, or a file, variable or "
                "package that it uses, so this is a new evaluation. "
                "(Another time, --resume keeps the finished trials.)"
            )
        else:
            return left.evaluation
        return None

    def keep(self, note: Note) -> None:
        if self._is_ours:
            self._file.seek(0)
            self._file.truncate(self._file.write(dumps(note)))

    def _read(self) -> Note | None:
        try:
            return msgspec.json.decode(self._file.read(), type=Note) if self._is_ours else None
        except msgspec.DecodeError:
            return None

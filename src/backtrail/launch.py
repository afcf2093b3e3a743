"""Runs a command with recording switched on in every Python process that it starts."""

import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.jsontext import dumps
from backtrail.record.recorder import RunAddress
from backtrail.record.stdin import STDIN_VARIABLE
from backtrail.settings import Settings

if TYPE_CHECKING:
    import subprocess

LAUNCH_VARIABLE = "BACKTRAIL_LAUNCH"
PLAN_VARIABLE = "BACKTRAIL_PLAN"
"""The path of the plan of a replay, a fork or a chaos trial."""

_WINDOWS_FAULT = 0xC0000000
_WINDOWS_CTRL_C = 0xC000013A
_BOOT_FOLDER = os.path.join(os.path.dirname(__file__), "boot")


class Launch(msgspec.Struct, omit_defaults=True, kw_only=True):
    """What the command's processes are told."""

    address: RunAddress | None = None
    """The run that they join. With none, each outermost agent call starts its own."""
    labels: dict[str, Any] = {}
    seed: int | None = None
    """Seeds `random`."""
    faults: list[str] = []
    fault_seed: int = 0
    warnings_given: set[str] = set()
    is_first: bool = True
    """No Python process of the command's led to this one."""


def received() -> Launch | None:
    """What this process was told, if it was launched. Its children are told that they are not first."""
    if (text := os.environ.get(LAUNCH_VARIABLE)) is None:
        return None
    launch = msgspec.json.decode(text, type=Launch)
    os.environ[LAUNCH_VARIABLE] = dumps(msgspec.structs.replace(launch, is_first=False)).decode()
    return launch


def environment(launch: Launch, settings: Settings, hash_seed: str) -> dict[str, str]:
    python_path = filter(None, [_BOOT_FOLDER, os.environ.get("PYTHONPATH")])
    inherited = {name: value for name, value in os.environ.items() if name != STDIN_VARIABLE}
    return inherited | {
        LAUNCH_VARIABLE: dumps(launch).decode(),
        "BACKTRAIL_HOME": settings.home,
        "PYTHONHASHSEED": hash_seed,
        "PYTHONPATH": os.pathsep.join(python_path),
    }


def spawn(command: Sequence[str], env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    # The launched program imports this module too, and has no need of it.
    import subprocess

    try:
        return subprocess.Popen([_as_a_shell_finds(command[0]), *command[1:]], env=env, **options)
    except OSError as error:
        raise BacktrailError(f"Cannot run {command[0]}: {error.strerror}.") from None


def _as_a_shell_finds(program: str) -> str:
    """Windows looks beside our interpreter before the PATH, and so passes over a virtual environment."""
    if sys.platform == "win32" and not os.path.dirname(program):
        import shutil

        return shutil.which(program) or program
    return program


def wait_in_foreground(
    child: "subprocess.Popen[bytes]", on_interrupt: Callable[[], None] = lambda: None
) -> int:
    """Wait as a shell does: the terminal sends Ctrl-C to the child too, and a SIGTERM is passed on."""
    interrupt = signal.signal(signal.SIGINT, lambda *_: on_interrupt())
    terminate = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    try:
        return child.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)


def as_own_exit_code(exit_code: int) -> int:
    """What to give `sys.exit` to pass a child's code on. It takes those of Windows as signed numbers."""
    return 128 - exit_code if exit_code < 0 else exit_code - 2**32 * (exit_code >= 2**31)


def outcome(exit_code: int) -> dict[str, Any]:
    """The labels that end the run of a command."""
    if exit_code in (-signal.SIGINT, _WINDOWS_CTRL_C):
        return {"status": "failed", "reason": "interrupted", "exit_code": exit_code}
    if exit_code < 0:
        name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
        return {"status": "crashed", "reason": f"killed by {name}", "exit_code": exit_code}
    if exit_code >= _WINDOWS_FAULT:
        return {"status": "crashed", "reason": f"status 0x{exit_code:X}", "exit_code": exit_code}
    if exit_code:
        return {"status": "failed", "reason": f"exit code {exit_code}", "exit_code": exit_code}
    return {"exit_code": 0}

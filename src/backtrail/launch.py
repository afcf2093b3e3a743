"""Runs a command with recording switched on in every Python process that it starts."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from backtrail.errors import BacktrailError
from backtrail.record.recorder import RunAddress
from backtrail.record.stdin import STDIN_VARIABLE
from backtrail.settings import Settings

if TYPE_CHECKING:
    import subprocess

LAUNCH_VARIABLE = "BACKTRAIL_LAUNCH"
PLAN_VARIABLE = "BACKTRAIL_PLAN"
"""The path of the plan of a replay, a fork or a chaos trial."""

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


def environment(launch: Launch, settings: Settings, hash_seed: str) -> dict[str, str]:
    python_path = filter(None, [_BOOT_FOLDER, os.environ.get("PYTHONPATH")])
    inherited = {name: value for name, value in os.environ.items() if name != STDIN_VARIABLE}
    return inherited | {
        LAUNCH_VARIABLE: msgspec.json.encode(launch).decode(),
        "BACKTRAIL_HOME": settings.home,
        "PYTHONHASHSEED": hash_seed,
        "PYTHONPATH": os.pathsep.join(python_path),
    }


def spawn(command: Sequence[str], env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    # The launched program imports this module too, and has no need of it.
    import subprocess

    try:
        return subprocess.Popen(command, env=env, **options)
    except OSError as error:
        raise BacktrailError(f"Cannot run {command[0]}: {error.strerror}.") from None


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


def outcome(exit_code: int) -> dict[str, Any]:
    """The labels that end the run of a command."""
    if exit_code == -signal.SIGINT:
        return {"status": "failed", "reason": "interrupted", "exit_code": exit_code}
    if exit_code < 0:
        name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
        return {"status": "crashed", "reason": f"killed by {name}", "exit_code": exit_code}
    if exit_code:
        return {"status": "failed", "reason": f"exit code {exit_code}", "exit_code": exit_code}
    return {"exit_code": 0}

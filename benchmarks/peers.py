"""Where the peers that have environments of their own are, and how to keep one off the network.

`make bench` puts each in `.venv-NAME`, in the checkout. `PEER_VENVS` names another folder that holds them.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
_INSIDE = "BENCHMARK_HAS_OWN_NETWORK"
_UNSHARE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@cache
def python_of(venv: str | None) -> str | None:
    """`None` stands for this environment. Says so if another is missing."""
    if venv is None:
        return sys.executable
    folder = Path(os.environ.get("PEER_VENVS", ROOT), f".venv-{venv}").absolute()
    if (python := folder / "bin" / "python").exists():
        return str(python)
    print(f"The peers in {folder} are skipped: it is missing. `make bench` makes it.", file=sys.stderr)
    return None


def leave_the_network() -> bool:
    """Start this program again in a network namespace that has only loopback. False where there are none."""
    if _INSIDE in os.environ:
        return True
    if shutil.which("unshare") and subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode == 0:
        os.execvpe("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]], os.environ | {_INSIDE: "1"})
    return False

"""Keeps other programs, such as curl, git and npx, off the network: their proxy is a closed port."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from backtrail.jsontext import dumps, loads
from backtrail.replay.swapping import swapped

_SAVED_VARIABLE = "BACKTRAIL_PLAN_PROXIES"
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy")


def with_dead_proxy(env: Mapping[str, str], allowed_hosts: Sequence[str]) -> dict[str, str]:
    proxy = f"http://127.0.0.1:{_closed_port()}"
    ours = dict.fromkeys(_PROXIES, proxy) | {"no_proxy": ",".join(allowed_hosts), "node_use_env_proxy": "1"}
    if not allowed_hosts:
        # `npx` and `uvx` start MCP servers. They then take their caches at once, and do not keep trying.
        ours |= {"npm_config_offline": "true", "uv_offline": "1"}
    # Windows has one variable for all the spellings of a name.
    ours = {name.upper(): value for name, value in ours.items()} | ({} if os.name == "nt" else ours)
    changes = {name: (env.get(name), value) for name, value in ours.items()}
    return {**env, **ours, _SAVED_VARIABLE: dumps(changes).decode()}


@cache
def _closed_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port: int = unused.getsockname()[1]
        # Kept for life, so that no server is given it. On macOS callers would then wait, unrefused.
        if sys.platform != "darwin":
            unused.detach()
    return port


def restore_proxies() -> None:
    """A Python process has better guards, which say what was blocked and let live calls through."""
    for name, (own, ours) in loads(os.environ.pop(_SAVED_VARIABLE, "{}")).items():
        # A script on the way here may have set its own.
        if os.environ.get(name) == ours:
            del os.environ[name]
            os.environ.update({} if own is None else {name: own})


@contextmanager
def children_offline(allowed_hosts: Sequence[str], is_live: Callable[[], bool]) -> Iterator[None]:
    """For each process that is started during the block, other than by code that may connect."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_offline(child: Any, *args: Any, **options: Any) -> None:
        if not is_live():
            env = os.environ if options.get("env") is None else options["env"]
            decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
            options["env"] = with_dead_proxy(decoded, allowed_hosts)
        start(child, *args, **options)

    def system(command: Any) -> int:
        code = subprocess.call(command, shell=True, close_fds=False)
        return code if os.name == "nt" else code << 8 if code >= 0 else -code

    with swapped(subprocess.Popen, "__init__", start_offline), swapped(os, "system", system):
        yield

"""Keeps other programs, such as curl, git and npx, off the network: their proxy is a closed port."""

import os
import socket
import sys
from collections.abc import Mapping, Sequence
from functools import cache

from backtrail.jsontext import dumps, loads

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

"""Which libraries are hooked, and what happens when a hook no longer fits."""

import importlib
from functools import cache, partial
from types import ModuleType
from typing import NamedTuple

from backtrail.capture.imports import when_imported
from backtrail.record.guard import warn_once


class Integration(NamedTuple):
    trigger: str
    """The module whose import loads the adapter."""
    adapter: str
    """A module of this package with a function `install(module)`."""


INTEGRATIONS = [
    Integration("threading", "threads"),
    Integration("concurrent.futures.thread", "thread_pools"),
    Integration("multiprocessing.process", "processes"),
    Integration("multiprocessing.pool", "processes"),
    Integration("concurrent.futures.process", "processes"),
    Integration("httpx", "httpx"),
    Integration("httpx2", "httpx"),
]


@cache
def install_hooks() -> None:
    for integration in INTEGRATIONS:
        when_imported(integration.trigger, partial(_install, integration))


def _install(integration: Integration, module: ModuleType) -> None:
    try:
        importlib.import_module(f"backtrail.capture.{integration.adapter}").install(module)
    except Exception as error:
        warn_once(f"this version of {integration.trigger} cannot be hooked ({error}).")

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
    holds_back: bool = True
    """A replay is wrong without it."""


INTEGRATIONS = [
    Integration("threading", "threads"),
    Integration("concurrent.futures.thread", "thread_pools"),
    Integration("multiprocessing.process", "processes"),
    Integration("multiprocessing.pool", "processes"),
    Integration("concurrent.futures.process", "processes"),
    Integration("httpx", "httpx"),
    Integration("httpx2", "httpx"),
    Integration("aiohttp", "aiohttp"),
    Integration("requests", "requests"),
    Integration("botocore.httpsession", "botocore"),
    Integration("websockets.client", "websockets"),
    Integration("agents", "openai_agents"),
    Integration("pydantic_ai", "pydantic_ai"),
    Integration("langchain_core.tools.base", "langchain"),
    Integration("langgraph.pregel", "langgraph"),
    Integration("smolagents", "smolagents"),
    Integration("litellm.rust_bridge.runtime", "litellm"),
    Integration("anthropic.lib.tools._beta_runner", "anthropic"),
    Integration("anthropic.lib.tools._beta_session_runner", "anthropic"),
    Integration("google.genai._extra_utils", "google_genai"),
    Integration("mcp.client.session", "mcp"),
    Integration("tenacity", "tenacity", holds_back=False),
]


@cache
def install_hooks() -> None:
    for integration in INTEGRATIONS:
        when_imported(integration.trigger, partial(_install, integration))


def apply(integration: Integration, module: ModuleType) -> None:
    importlib.import_module(f"backtrail.capture.{integration.adapter}").install(module)


def _install(integration: Integration, module: ModuleType) -> None:
    try:
        apply(integration, module)
    except Exception as error:
        from backtrail.capture import unfit

        if integration.holds_back:
            # Some of its hooks may be in place, but a replay needs them all.
            unfit.mark_every_run(unfit.misfit(integration.trigger, error))
        else:
            warn_once(f"This version of {integration.trigger} cannot be hooked ({unfit.cause_of(error)}).")

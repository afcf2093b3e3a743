"""The libraries that Backtrail supports, and whether the installed ones fit."""

import importlib
import importlib.metadata
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import msgspec

from backtrail.capture import registry, unfit


class Library(NamedTuple):
    name: str
    """As pip knows it."""
    tested: str
    trigger: str | None
    """The module that its adapter hooks. A library with none is seen through its HTTP client."""
    recorded: str
    limit: str = ""
    """What a replay does not hold back."""


FRAMEWORKS = [
    Library(
        "anthropic",
        "2.25.0",
        "anthropic.lib.tools._beta_runner",
        "Messages; the tool runner's tools",
        "browser and computer toolsets",
    ),
    Library(
        "google-genai",
        "3.12.0",
        "google.genai._extra_utils",
        "generateContent, Interactions, embeddings; automatic function calls",
        "the Live API",
    ),
    Library(
        "openai-agents",
        "0.30.0",
        "agents",
        "function tools; agents, handoffs, guardrails",
        "custom, shell, patch and computer tools",
    ),
    Library(
        "pydantic-ai-slim",
        "2.85.0",
        "pydantic_ai",
        "tools of any toolset, output functions; agents",
        "external tools",
    ),
    Library(
        "langchain-core", "1.9.8", "langchain_core.tools.base", "tools", "a subclass's own invoke or run"
    ),
    Library("langgraph", "1.3.6", "langgraph.pregel", "graphs, nodes, interrupts", "a node's own code"),
    Library(
        "smolagents", "1.26.0", "smolagents", "tools; agents", "a CodeAgent's own code; remote executors"
    ),
]
"""Those that run the program's own tools."""
LIBRARIES = [
    Library(
        "openai", "3.77.0", None, "Chat, Responses, embeddings", "tools without @backtrail.tool; WebSockets"
    ),
    *FRAMEWORKS,
    Library(
        "litellm",
        "1.116.0",
        "litellm.rust_bridge.runtime",
        "model calls",
        "tools without @backtrail.tool; calls sent from Rust",
    ),
    Library(
        "mcp",
        "2.4.1",
        "mcp.client.session",
        "tool calls; lists, resources, prompts",
        "starting a stdio server",
    ),
    Library("httpx2", "2.18.4", "httpx2", "model calls; other calls outside tools"),
    Library("httpx", "0.29.0", "httpx", "model calls; other calls outside tools"),
    Library("aiohttp", "3.14.5", "aiohttp", "model calls"),
    Library("requests", "2.34.2", "requests", "model calls"),
    Library(
        "botocore",
        "1.45.11",
        "botocore.httpsession",
        "Bedrock's model calls",
        "tools without @backtrail.tool",
    ),
]
_PROBE_TIMEOUT_S = 120
# Some libraries fetch a price list or check their version when they are imported.
_QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYDANTIC_AI_NO_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1"}


class Found(msgspec.Struct):
    name: str
    version: str
    tested: str
    fit: Literal["tested", "fits", "unfit"]
    """`fits`: another version than the tested one, which has everything that is hooked."""
    problem: str | None
    recorded: str
    not_held_back: str | None


def find_libraries() -> list[Found]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [found for found in pool.map(_examine, LIBRARIES) if found]


def installed_version(library: Library) -> str | None:
    try:
        return importlib.metadata.version(library.name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _examine(library: Library) -> Found | None:
    if (version := installed_version(library)) is None:
        return None
    is_tested = version == library.tested
    problem = None if is_tested or library.trigger is None else _probe(library.trigger)
    fit: Literal["tested", "fits", "unfit"] = "tested" if is_tested else "unfit" if problem else "fits"
    return Found(library.name, version, library.tested, fit, problem, library.recorded, library.limit or None)


def _probe(trigger: str) -> str | None:
    """Hook a library in a process of its own, since importing one takes seconds and can do anything."""
    # -P: a folder of the user's called `agents` is not the library.
    command = [sys.executable, "-P", "-m", __name__, trigger]
    try:
        result = subprocess.run(
            command,
            env=os.environ | _QUIET,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return f"it takes over {_PROBE_TIMEOUT_S} s to import"
    return (
        (result.stderr.strip().rpartition("\n")[2] or "it cannot be imported") if result.returncode else None
    )


def _try_hooks(trigger: str) -> None:
    integration = next(integration for integration in registry.INTEGRATIONS if integration.trigger == trigger)
    try:
        registry.apply(integration, importlib.import_module(trigger))
    except Exception as error:
        # A LiteLLM from before its Rust path has nothing to hook, and needs nothing.
        if not (isinstance(error, ModuleNotFoundError) and str(error.name).startswith("litellm.rust_bridge")):
            sys.exit(unfit.cause_of(error))


if __name__ == "__main__":
    _try_hooks(sys.argv[1])

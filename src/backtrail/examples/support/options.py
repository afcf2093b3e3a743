"""An example's command line, and the model that it chooses."""

import argparse
import os
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import httpx2

from backtrail.errors import BacktrailError
from backtrail.examples.support.loopback import LoopbackTransport
from backtrail.settings import load_settings

SCRIPTED = "scripted"


def read_options(description: str | None, *, task: str, switches: Sequence[str] = ()) -> argparse.Namespace:
    """`task`, `model` and a `client` for that model. Says on standard error which model it is."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", nargs="?", default=task, help="default: %(default)s")
    parser.add_argument("--model", default=SCRIPTED, help="a real model, such as deepseek-chat")
    for switch in switches:
        parser.add_argument(switch, action="store_true")
    options = parser.parse_args()
    try:
        options.model = available_model(options.model)
    except BacktrailError as error:
        parser.exit(error.exit_code, f"{error}\n")
    if options.model == SCRIPTED:
        print("model: scripted, a bundled stand-in for a real one", file=sys.stderr)
        http = httpx2.Client(base_url="http://127.0.0.1/v1", transport=LoopbackTransport())
    else:
        url, key_variable = _provider(options.model)
        print(f"model: {options.model}, at {httpx2.URL(url).host}", file=sys.stderr)
        http = httpx2.Client(base_url=url, headers={"authorization": f"Bearer {os.environ[key_variable]}"})
    options.client = _openai_style(http)
    return options


def available_model(wanted: str) -> str:
    """`wanted` if its key is set. Otherwise the scripted model, which strict mode refuses."""
    _, key_variable = _provider(wanted)
    if wanted == SCRIPTED or os.environ.get(key_variable):
        return wanted
    if load_settings().strict:
        raise BacktrailError(f"{wanted} needs {key_variable}, and strict mode allows no stand-in.")
    print(f"{key_variable} is not set, so {wanted} cannot be used.", file=sys.stderr)
    return SCRIPTED


def _provider(model: str) -> tuple[str, str]:
    """The base URL, and the variable that holds the key."""
    if url := os.environ.get("OPENAI_BASE_URL"):
        return url, "OPENAI_API_KEY"
    if model.startswith("deepseek"):
        return "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"
    return "https://api.openai.com/v1", "OPENAI_API_KEY"


def _openai_style(http: httpx2.Client) -> Any:
    """Your own program would use `openai.OpenAI()`. Backtrail depends on no model SDK."""

    def create(**request: Any) -> Any:
        return http.post("/chat/completions", json=request, timeout=120).raise_for_status().json()

    return SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))

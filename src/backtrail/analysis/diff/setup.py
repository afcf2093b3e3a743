"""How two runs were set up differently: seed, sampling, code and package versions."""

from typing import Any

import msgspec

from backtrail.jsontext import as_text
from backtrail.model.run import Run

_CHOSEN = {"seed": "seed", "faults": "faults"}
"""Labels whose absence is a choice."""
_OBSERVED = {"command": "command", "entry": "entry point", "git_commit": "git commit", "python": "python"}
"""Labels whose absence means that they are not known."""
_BY_NAME = {"sources": "code", "packages": "package"}
"""Labels that hold a checksum for each of the user's files, and a version for each package."""
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "seed": "model seed", "max_tokens": "max_tokens"}


class Setting(msgspec.Struct):
    name: str
    a: str | None
    b: str | None


def setup_changes(a: Run, b: Run) -> list[Setting]:
    """Only the settings that differ."""
    chosen_a, chosen_b, observed_a, observed_b = _chosen(a), _chosen(b), _observed(a), _observed(b)
    settings = [Setting(name, chosen_a[name], chosen_b[name]) for name in chosen_a if name in chosen_b]
    settings += [
        Setting(name, observed_a[name], observed_b[name]) for name in observed_a if name in observed_b
    ]
    return [setting for setting in settings if setting.a != setting.b]


def _chosen(run: Run) -> dict[str, str | None]:
    chosen = {name: _text(run.attrs.get(key)) for key, name in _CHOSEN.items()}
    if prompts := [step.prompt for step in run.llm_steps if step.prompt]:
        chosen["model"] = _each([step.name for step in run.llm_steps])
        chosen |= {
            name: _each([prompt.params.get(key) for prompt in prompts]) for key, name in _SAMPLING.items()
        }
        chosen["prompt hash"] = _each([prompt.prompt_hash for prompt in prompts])
        chosen["schema hash"] = _each([prompt.schema_hash for prompt in prompts])
    return chosen


def _observed(run: Run) -> dict[str, str | None]:
    observed = {name: _text(run.attrs[key]) for key, name in _OBSERVED.items() if run.attrs.get(key)}
    for key, label in _BY_NAME.items():
        if isinstance(found := run.attrs.get(key), dict):
            observed |= {f"{label} {name}": _text(version) for name, version in found.items()}
    timeouts: dict[str, list[Any]] = {}
    for step in run.tool_steps:
        timeouts.setdefault(f"{step.name} timeout (s)", []).append(step.attrs.get("timeout_s"))
    return observed | {name: _each(values) for name, values in timeouts.items()}


def _each(values: list[Any]) -> str | None:
    return ", ".join(sorted({as_text(value) for value in values if value is not None})) or None


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return " ".join(map(as_text, value)) or None
    return None if value is None else as_text(value)

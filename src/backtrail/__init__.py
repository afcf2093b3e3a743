"""Backtrail: a flight recorder and debugger for LLM agents."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from backtrail.api.notes import decision, event, score
    from backtrail.api.reading import load, runs
    from backtrail.api.steps import llm, tool
    from backtrail.api.structure import agent, init, label, span
    from backtrail.errors import BacktrailError
    from backtrail.model.findings import Finding
    from backtrail.model.run import Run

__all__ = [
    "BacktrailError",
    "Finding",
    "Run",
    "agent",
    "decision",
    "event",
    "init",
    "label",
    "llm",
    "load",
    "runs",
    "score",
    "span",
    "tool",
]

# Each name loads on first use, so that a program, or a command, pays only for what it calls.
_MODULES = {
    "api.notes": ("decision", "event", "score"),
    "api.reading": ("load", "runs"),
    "api.steps": ("llm", "tool"),
    "api.structure": ("agent", "init", "label", "span"),
    "errors": ("BacktrailError",),
    "model.findings": ("Finding",),
    "model.run": ("Run",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(
                    name, getattr(importlib.import_module(f"backtrail.{module}"), name)
                )
        raise AttributeError(f"module 'backtrail' has no attribute {name!r}")

    def __dir__():
        return __all__

"""Backtrail: a flight recorder and debugger for LLM agents.

Under `backtrail run` this is loaded before pytest, which would warn of that but for: PYTEST_DONT_REWRITE
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from backtrail.api.notes import decision, event, score
    from backtrail.api.reading import load, runs
    from backtrail.api.steps import llm, tool
    from backtrail.api.structure import agent, init, label, span
    from backtrail.api.tool_loop import Agent
    from backtrail.errors import BacktrailError
    from backtrail.model.findings import Finding
    from backtrail.model.run import Run
    from backtrail.policies.breaker import Breaker, CircuitOpen
    from backtrail.policies.budget import Budget, BudgetExceeded
    from backtrail.policies.retry import Retry
    from backtrail.policies.timeout import StepTimeout

__all__ = [
    "Agent",
    "BacktrailError",
    "Breaker",
    "Budget",
    "BudgetExceeded",
    "CircuitOpen",
    "Finding",
    "Retry",
    "Run",
    "StepTimeout",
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
    "api.tool_loop": ("Agent",),
    "errors": ("BacktrailError",),
    "model.findings": ("Finding",),
    "model.run": ("Run",),
    "policies.breaker": ("Breaker", "CircuitOpen"),
    "policies.budget": ("Budget", "BudgetExceeded"),
    "policies.retry": ("Retry",),
    "policies.timeout": ("StepTimeout",),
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
